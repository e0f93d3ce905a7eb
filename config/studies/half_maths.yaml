# Can my fp32 code run in half on a GPU with packed maths? See docs/studies/half_maths.md.
name: half_maths
kernels:
  - {name: ./half_maths/undistort, precisions: [fp32, fp16-storage, fp16, fp16-packed]}
  - {name: ./half_maths/blend, precisions: [original, int24, int16]}
devices: [auto, gfx900]
baseline: {defines: {SOURCE: scalar}}
