source: march.cu
params: {n: 2**20, steps: 128}
args:
  start: {shape: [3, n], uniform: [0, 1]}
  aim: {shape: [3, n], uniform: [-1, 1]}
  path: {shape: n, output: true}
launch: {global: n, local: 128}
reference: {path: ../reference.py:path}
# Two walls at the same rounded distance count as one step.
tolerance: {original: 1.0e-3}
