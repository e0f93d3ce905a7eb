source: gemm.cu
params: {n: 1536}
defines: {TILE: [8, 16, 32]}
args:
  alpha: 1.25
  beta: 0.5
  a: {shape: [n, n], uniform: [-1, 1]}
  b: {shape: [n, n], uniform: [-1, 1]}
  c: {shape: [n, n], uniform: [-1, 1], output: true}
launch: {global: [n, n], local: [TILE, TILE]}
