q_heads: 32
kv_heads: 16
head_dim: 128
hidden: 5376
scale: 0.07715167498104596  # 168 ** -0.5
layers:
  - {count: 52, window: 1024}
  - {count: 10}
