source: [response.cl, undistort.cl]
params:
  rounds: [1, 256]  # bound by memory, then by arithmetic
  n: 2**24 if rounds == 1 else 2**21
defines:
  SOURCE: [scalar, enabled, vector]
args:
  count: n // 4 if SOURCE == 'vector' else n
  square: 0.25
  cube: 0.125
  measured: {shape: count, uniform: [0, 1]}
  linear: {shape: count, output: true}
launch: {global: count, local: 256}
work: {flops: 5 * rounds * n}
