source: spheres.cu
params: {side: 2048, rays: side * side, count: 32}
defines: {BLOCK: [128, 256, 512]}
args:
  slope_x: {shape: rays, expr: (i % side + 0.5) / side - 0.5}
  slope_y: {shape: rays, expr: (i // side + 0.5) / side - 0.5}
  sphere:
    shape: count
    expr: where(lane < 2, uniform(-3, 3), where(lane == 2, uniform(5, 9), uniform(0.3, 0.8)))
  brightness: {shape: rays, output: true}
launch: {global: rays, local: BLOCK}
