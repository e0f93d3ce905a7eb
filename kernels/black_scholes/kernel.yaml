# Option prices: transcendental functions, a branch, and two outputs.
source: [black_scholes.cl, black_scholes.cu]
params: {n: 2**16}
defines: {BLOCK: 256}
args:
  rate: 0.02
  volatility: 0.3
  spot: {shape: n, uniform: [5, 30]}
  strike: {shape: n, uniform: [1, 100]}
  years: {shape: n, uniform: [0.25, 10]}
  call: {shape: n, output: true}
  put: {shape: n, output: true}
launch: {global: n, local: BLOCK}
reference: reference.py:prices
work: {flops: 60 * n}
