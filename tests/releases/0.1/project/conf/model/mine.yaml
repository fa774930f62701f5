q_heads: 40
kv_heads: 8
head_dim: 128
hidden: 5120
