summary: Each setting of kernel.py, against stock PyTorch
scenario: decode
model: llama3_8b
dtype: fp16
backends:
  - sdpa
  - name: mine
    prepare: ./kernel.py:prepare
    grid: {block_n: [64, 128], warps: [4, 8]}
on_cpu:
  preset: small
presets:
  full: [{batch: [8, 64], context: [1000, 4k]}]
  small: [{batch: 2, context: 100}]
