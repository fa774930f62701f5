q_heads: 64
kv_heads: 8
head_dim: 64
hidden: 2880
experts: 32
top_k: 4
sinks: true
layers:
  - {count: 12, window: 128}
  - {count: 12}
