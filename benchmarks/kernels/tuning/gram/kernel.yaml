source: gram.cl
params: {samples: 512, features: 2048}
defines: {BLOCK_X: [16, 32, 64], BLOCK_Y: [4, 8, 16]}
where: ["BLOCK_X * BLOCK_Y == 256"]
args:
  data: {shape: [samples, features], normal: [0, 1]}
  covariance: {shape: [features, features], output: true}
launch: {global: [features, features], local: [BLOCK_X, BLOCK_Y]}
