source: softmax.cu
params: {rows: 8192, columns: 2048}
defines: {BLOCK: [128, 256, 512]}
args:
  logits: {shape: [rows, columns], uniform: [-6, 6]}
  probabilities: {shape: [rows, columns], output: true}
launch: {groups: rows, local: BLOCK}
