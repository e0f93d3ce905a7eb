source: [long_multiply.cl, long_multiply.cu]
params: {n: 131072, rounds: 32}
defines: {LIMB: [32, 24, 16], WORDS: 6}
args:
  a: {shape: [WORDS, n], integers: [0, 2**32]}
  b: {shape: [WORDS, n], integers: [0, 2**32]}
  product: {shape: [2 * WORDS, n], output: true}
launch: {global: n, local: 128}
reference: {product: reference.py:product}
