source: moist_air.cu
params: {n: 2**22}
defines: {BLOCK: [128, 256, 512]}
args:
  resistance: 70
  celsius: {shape: n, uniform: [0, 35]}
  humidity: {shape: n, uniform: [0.5, 1]}
  wind: {shape: n, uniform: [0.5, 8]}
  radiation: {shape: n, uniform: [5, 25]}
  evaporation: {shape: n, output: true}
launch: {global: n, local: BLOCK}
