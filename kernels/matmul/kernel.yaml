# A matrix product, tiled through local memory.
source: [matmul.cl, matmul.cu]
params: {n: 128}
defines: {TILE: 16}
args:
  a: {shape: [n, n], uniform: [-1, 1]}
  b: {shape: [n, n], uniform: [-1, 1]}
  c: {shape: [n, n], output: true}
launch: {global: [n, n], local: [TILE, TILE]}
reference: {c: a @ b}
work: {flops: 2 * n**3}
