source: triad.cu
params: {n: [2**12, 2**20, 2**26]}
args:
  x: {shape: n, constant: 1}
  y: {shape: n, constant: 2}
  z: {shape: n, output: true}
launch: {global: n, local: 256}
