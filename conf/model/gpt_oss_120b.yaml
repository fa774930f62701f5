q_heads: 64
kv_heads: 8
head_dim: 64
hidden: 2880
experts: 128
top_k: 4
sinks: true
layers:
  - {count: 18, window: 128}
  - {count: 18}
