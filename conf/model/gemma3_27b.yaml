q_heads: 32
kv_heads: 16
head_dim: 128
hidden: 5376
