q_heads: 64
kv_heads: 8
head_dim: 128
hidden: 8192
layers: 80
