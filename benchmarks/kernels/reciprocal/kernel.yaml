source: [reciprocal.cl, reciprocal.cu]
params: {n: 2**22}
defines: {BLOCK: [64, 128, 256, 512], ITERATIONS: 6}
args:
  x: {shape: n, uniform: [1, 2]}
  y: {shape: n, output: true}
launch: {global: n, local: BLOCK}
reference: {y: 1 / x}
work: {flops: 3 * ITERATIONS * n}
