# square_chain, packed by hand: PAIRS pairs of halves to a thread. n is a multiple of 16.
source: [square_chain.cl, square_chain.cu]
params: {n: 2**14}
defines: {BLOCK: 256, STEPS: 256, PAIRS: [1, 2, 4, 8]}
args:
  c: {shape: n, uniform: [-0.5, 0.2]}
  y: {shape: n, output: true}
launch: {global: n // (2 * PAIRS), local: BLOCK}
reference: {y: (1 - sqrt(1 - 4 * c)) / 2}
