source: top16.cl
params: {n: 1048576}
defines: {IDIOM: [unmasked, masked, header, bytewise]}
args:
  a: {shape: n, integers: [0, 2**24]}
  b: {shape: n, integers: [0, 2**24]}
  top: {shape: n, output: true}
launch: {global: n, local: 128}
reference: {top: a * b // 2**32}
