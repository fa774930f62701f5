q_heads: 32
kv_heads: 32
head_dim: 96
hidden: 3072
layers: 32
