# Bound by arithmetic, with two registers read for each multiply-add where fma_chain reads three.
source: [square_chain.cl, square_chain.cu]
params: {n: 2**14}
defines: {BLOCK: 256, STEPS: 256}
args:
  c: {shape: n, uniform: [-0.5, 0.2]}
  y: {shape: n, output: true}
launch: {global: n, local: BLOCK}
reference: {y: (1 - sqrt(1 - 4 * c)) / 2}
