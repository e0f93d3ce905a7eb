# Why is my half2 ray step slower? See docs/studies/ray_step.md.
name: ray_step
kernels:
  - {name: ./ray_step/march, precisions: [original, fp16, fp16-packed]}
  - ./ray_step/march_half2
devices: [auto, sm_60, sm_90]
baseline: {kernel: march}
