source: damped_wave.cu
params: {n: 2**22}
defines: {BLOCK: [128, 512]}
args:
  time: {shape: n, uniform: [0, 4]}
  amplitude: {shape: n, uniform: [0.5, 2]}
  height: {shape: n, output: true}
launch: {global: n, local: BLOCK}
