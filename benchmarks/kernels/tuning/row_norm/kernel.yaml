source: row_norm.cu
params: {rows: 8192, columns: 4096}
defines: {BLOCK: [128, 256, 512, 1024]}
args:
  matrix: {shape: [rows, columns], uniform: [-1, 1]}
  norm: {shape: rows, output: true}
launch: {groups: rows, local: BLOCK}
