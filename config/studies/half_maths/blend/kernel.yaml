source: blend.cl
params:
  rounds: [1, 256]  # bound by memory, then by arithmetic
  n: 2**24 if rounds == 1 else 2**21
args:
  front: {shape: n, integers: [0, 4096]}
  back: {shape: n, integers: [0, 4096]}
  alpha: {shape: n, integers: [0, 257]}
  image: {shape: n, output: true}
launch: {global: n, local: 256}
