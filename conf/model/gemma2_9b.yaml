q_heads: 16
kv_heads: 8
head_dim: 256
hidden: 3584
