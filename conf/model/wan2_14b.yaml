q_heads: 40
kv_heads: 40
head_dim: 128
hidden: 5120
layers: 40
