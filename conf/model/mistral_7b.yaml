q_heads: 32
kv_heads: 8
head_dim: 128
hidden: 4096
layers:
  - {count: 32, window: 4096}  # as in v0.1
