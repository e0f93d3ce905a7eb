source: haversine.cl
params: {n: 2**23}
defines: {BLOCK: [128, 256, 512]}
args:
  latitude0: 48.2
  longitude0: 16.4
  latitude: {shape: n, uniform: [-80, 80]}
  longitude: {shape: n, uniform: [-180, 180]}
  kilometres: {shape: n, output: true}
launch: {global: n, local: BLOCK}
