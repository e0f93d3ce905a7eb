source: [products.cl, products.cu]
params:
  rounds: [1, 512]  # bound by memory, then by arithmetic
  n: 2**23 if rounds == 1 else 2**20
defines:
  FORM: [operators, with_mad, with_fma, contract_on, contract_off]
args:
  a: {shape: n, uniform: [-1, 1]}
  b: {shape: n, uniform: [-0.45, 0.45]}
  d: {shape: n, uniform: [-0.45, 0.45]}
  out: {shape: n, output: true}
launch: {global: n, local: 256}
# The recurrence settles long before 512 rounds.
reference: {out: "a * (1 + b + d * b) if rounds == 1 else a / (1 - b - d)"}
work: {flops: 4 * rounds * n}
