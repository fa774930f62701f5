q_heads: 64
kv_heads: 8
head_dim: 128
hidden: 5120
layers: 64
