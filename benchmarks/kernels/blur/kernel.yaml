# A 5 by 5 box filter whose indices are clamped at the edges.
source: [blur.cl, blur.cu]
params: {n: 512}
defines: {BLOCK_X: 32, BLOCK_Y: 8}
args:
  width: n
  height: n
  src: {shape: [n, n], uniform: [0, 1]}
  dst: {shape: [n, n], output: true}
launch: {global: [n, n], local: [BLOCK_X, BLOCK_Y]}
