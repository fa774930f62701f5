q_heads: 128
kv_heads: 8
head_dim: 128
hidden: 16384
layers: 126
