# A reduction through local memory. The host would add up `partial`.
source: [dot.cl, dot.cu]
params:
  n: 2**19
  groups: min(ceil(n / (16 * BLOCK)), 4096)
defines: {BLOCK: 256}
args:
  x: {shape: n, uniform: [0, 1]}
  y: {shape: n, uniform: [0, 1]}
  partial: {shape: groups, output: true}
launch: {groups: groups, local: BLOCK}
reference:
  partial: pad(x * y, (0, -n % (groups * BLOCK))).reshape(-1, groups, BLOCK).sum(axis=(0, 2))
work: {flops: 2 * n}
