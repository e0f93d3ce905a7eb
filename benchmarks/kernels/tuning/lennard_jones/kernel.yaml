# Atoms near the sites of a cubic lattice. Each lists the 3 × 3 × 3 sites around its own.
source: lennard_jones.cu
params: {side: 80, atoms: side**3, per_atom: 27}
defines: {BLOCK: [128, 256, 512]}
args:
  cutoff2: 6.25
  neighbours:
    shape: [per_atom, atoms]
    expr: (j + i % 3 - 1 + (i // 3 % 3 - 1) * side + (i // 9 - 1) * side**2) % atoms
  position:
    shape: atoms
    expr: where(lane < 3, 1.12 * (i // side**lane % side) + uniform(-0.08, 0.08), 0)
  force: {shape: atoms, output: true}
launch: {global: atoms, local: BLOCK}
