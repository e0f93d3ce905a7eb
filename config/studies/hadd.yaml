# Why is 11 + 10 = 10 in half? See docs/studies/hadd.md.
name: hadd
kernels: [./hadd/add_halves]
devices: [auto, sm_50@12.1, sm_53@12.1, sm_50, sm_53, sm_90]
baseline: {defines: {SUM: by_hadd}}
