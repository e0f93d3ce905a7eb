source: add_halves.cu
defines:
  SUM: [by_hadd, in_float, as_integers]
args:
  a: {shape: 1, constant: 11}
  b: {shape: 1, constant: 10}
  sum: {shape: 1, output: true}
launch: {global: 1, local: 1}
reference: {sum: a + b}
