# A five-point stencil on an n by n grid.
source: [stencil.cl, stencil.cu]
params: {n: 512}
defines: {BLOCK_X: 32, BLOCK_Y: 8}
args:
  width: n
  height: n
  src: {shape: [n, n], uniform: [0, 1]}
  dst: {shape: [n, n], output: true}
launch: {global: [n, n], local: [BLOCK_X, BLOCK_Y]}
reference: reference.py:diffuse
work: {flops: 6 * n * n}
