source: march_half2.cu
params: {n: 2**20, steps: 128}
defines:
  RAYS: [1, 2]  # one ray's components in half2, or two rays side by side
  MIN: [by_multiply, by_permute, by_hmin2, by_header]
  ABS: [by_habs2, by_memcpy, by_union]
where:
  - ABS == 'by_habs2' or (RAYS == 1 and MIN == 'by_multiply')
args:
  start: {shape: [3, n], uniform: [0, 1]}
  aim: {shape: [3, n], uniform: [-1, 1]}
  path: {shape: n, output: true}
launch: {global: n // RAYS, local: 128}
reference: {path: ../reference.py:path}
tolerance: 2.0e-2
