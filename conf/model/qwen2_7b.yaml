q_heads: 28
kv_heads: 4
head_dim: 128
hidden: 3584
layers: 28
