q_heads: 56
kv_heads: 56
head_dim: 128
hidden: 5376
layers: 50
