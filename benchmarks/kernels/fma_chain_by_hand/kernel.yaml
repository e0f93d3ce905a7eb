# The built-in fma_chain, packed by hand: PAIRS pairs of halves to a thread. n is a multiple of 16.
source: [fma_chain.cl, fma_chain.cu]
params: {n: 2**14}
defines: {BLOCK: 256, STEPS: 256, PAIRS: [4, 8]}
args:
  a: -0.75
  x: {shape: n, uniform: [-1, 1]}
  b: {shape: n, uniform: [-1, 1]}
  y: {shape: n, output: true}
launch: {global: n // (2 * PAIRS), local: BLOCK}
reference: {y: a**STEPS * x + b * (1 - a**STEPS) / (1 - a)}
