q_heads: 40
kv_heads: 8
head_dim: 128
hidden: 5120
experts: 16
top_k: 1
layers:
  - {count: 36, chunk: 8192}
  - {count: 12}
