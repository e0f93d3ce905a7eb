# Why does mad not help? See docs/studies/mad.md.
name: mad
kernels: [./mad/products]
precisions: [fp32, fp64]
flags: [default, strict, mad, fast]
devices: [auto, gfx900]
# fp64 rows are then relative to fp32; compare their code hashes with each other.
baseline: {defines: {FORM: operators}}
