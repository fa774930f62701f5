q_heads: 32
kv_heads: 8
head_dim: 128
hidden: 4096
layers: 32
