# Bound by arithmetic. As |a| < 1, rounding errors fade instead of growing with STEPS.
source: [fma_chain.cl, fma_chain.cu]
params: {n: 2**14}
defines: {BLOCK: 256, STEPS: 256}
args:
  a: -0.75
  x: {shape: n, uniform: [-1, 1]}
  b: {shape: n, uniform: [-1, 1]}
  y: {shape: n, output: true}
launch: {global: n, local: BLOCK}
reference: {y: a**STEPS * x + b * (1 - a**STEPS) / (1 - a)}
work: {flops: 2 * STEPS * n}
