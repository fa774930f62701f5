q_heads: 16
kv_heads: 2
head_dim: 256
hidden: 2048
experts: 512
top_k: 10
layers:
  - {count: 36, kind: linear}
  - {count: 12}
