source: options.cu
params: {n: 2**23}
defines: {BLOCK: [128, 256, 512]}
args:
  rate: 0.03
  volatility: 0.25
  spot: {shape: n, uniform: [20, 120]}
  strike: {shape: n, uniform: [30, 110]}
  years: {shape: n, uniform: [0.25, 5]}
  call: {shape: n, output: true}
  put: {shape: n, output: true}
launch: {global: n, local: BLOCK}
