source: gravity.cu
params: {particles: 2**20, bodies: 1024}
defines: {BLOCK: [128, 256, 512]}
args:
  softening: 0.01
  px: {shape: particles, uniform: [-1, 1]}
  py: {shape: particles, uniform: [-1, 1]}
  pz: {shape: particles, uniform: [-1, 1]}
  body:
    shape: bodies
    expr: where(lane < 3, uniform(-1, 1), uniform(0.5, 1.5))
  ax: {shape: particles, output: true}
  ay: {shape: particles, output: true}
  az: {shape: particles, output: true}
launch: {global: particles, local: BLOCK}
