q_heads: 64
kv_heads: 4
head_dim: 128
hidden: 4096
