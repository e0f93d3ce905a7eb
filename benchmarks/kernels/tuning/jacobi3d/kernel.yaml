source: jacobi3d.cu
params: {n: 256}
defines: {BLOCK_X: [32, 64, 128], BLOCK_Y: [4, 8]}
where: ["BLOCK_X * BLOCK_Y <= 512"]
args:
  h2: 0.01
  u: {shape: [n, n, n], uniform: [-1, 1]}
  f: {shape: [n, n, n], uniform: [-10, 10]}
  next: {shape: [n, n, n], output: true}
launch: {global: [n, n, n], local: [BLOCK_X, BLOCK_Y, 1]}
