# Streaming, and bound by memory.
source: [axpy.cl, axpy.cu]
params: {n: 2**20}
defines: {BLOCK: 256}
args:
  a: 1.5
  x: {shape: n, uniform: [-1, 1]}
  y: {shape: n, uniform: [-1, 1], output: true}
launch: {global: n, local: BLOCK}
reference: {y: a * x + y}
work: {flops: 2 * n}
