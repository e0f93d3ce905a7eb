# How do I get the top 16 bits of mul24? See docs/studies/mul24_high.md.
name: mul24_high
kernels: [./mul24_high/top16, ./mul24_high/long_multiply]
precisions: [original]
devices: [auto, gfx900, cayman]
baseline: {defines: {LIMB: 32, IDIOM: unmasked}}
