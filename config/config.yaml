name: default
precisions: [original, fp64, fp16-storage, fp16, fp16-packed]
devices: [auto]
kernels:
  # The kernels' own sizes are quick on a CPU.
  - {name: axpy, device_kind: cpu}
  - {name: fma_chain, device_kind: cpu}
  - {name: dot, device_kind: cpu}
  - {name: stencil, device_kind: cpu}
  - {name: matmul, device_kind: cpu}
  - {name: nbody, device_kind: cpu}
  - {name: black_scholes, device_kind: cpu}
  # At those sizes, a GPU would show little but the cost of a launch.
  - {name: axpy, device_kind: gpu, params: {n: 2**25}}
  - {name: fma_chain, device_kind: gpu, params: {n: 2**22}}
  - {name: dot, device_kind: gpu, params: {n: 2**25}}
  - {name: stencil, device_kind: gpu, params: {n: 4096}}
  - {name: matmul, device_kind: gpu, params: {n: 1024}}
  - {name: nbody, device_kind: gpu, params: {n: 2**14}}
  - {name: black_scholes, device_kind: gpu, params: {n: 2**22}}
