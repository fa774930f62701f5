q_heads: 71
kv_heads: 1
head_dim: 64
hidden: 4544
layers: 32
