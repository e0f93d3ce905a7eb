source: heat.cu
params: {width: 4096, height: 4096}
defines: {BLOCK_X: [32, 64, 128], BLOCK_Y: [2, 4, 8]}
where: ["256 <= BLOCK_X * BLOCK_Y <= 512"]
args:
  rate: 0.2
  dt: 0.05
  temperature: {shape: [height, width], uniform: [10, 90]}
  source: {shape: [height, width], uniform: [0, 5]}
  next: {shape: [height, width], output: true}
launch: {global: [width, height], local: [BLOCK_X, BLOCK_Y]}
