source: tone_map.cu
params: {n: 2**24}
defines: {BLOCK: [128, 256, 512]}
args:
  exposure: 0.7
  knee: 0.6
  radiance: {shape: n, uniform: [-0.05, 3]}
  display: {shape: n, output: true}
launch: {global: n, local: BLOCK}
