# The built-in axpy, packed by hand: eight halves to a thread. n is a multiple of 8.
source: [axpy.cl, axpy.cu]
params: {n: 2**20}
defines: {BLOCK: 256}
args:
  a: 1.5
  x: {shape: n, uniform: [-1, 1]}
  y: {shape: n, uniform: [-1, 1], output: true}
launch: {global: n // 8, local: BLOCK}
reference: {y: a * x + y}
