q_heads: 48
kv_heads: 8
head_dim: 128
hidden: 6144
