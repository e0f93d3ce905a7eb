# All pairs of n bodies: long sums, and a reciprocal square root for each pair.
source: [nbody.cl, nbody.cu]
params: {n: 512}
defines: {BLOCK: 128}
args:
  softening: 0.01
  bodies:
    shape: n
    expr: where(lane < 3, uniform(-1, 1), uniform(0.5, 1.5))
  acceleration: {shape: n, output: true}
launch: {global: n, local: BLOCK}
reference: reference.py:gravity
work: {flops: 20 * n * n}
