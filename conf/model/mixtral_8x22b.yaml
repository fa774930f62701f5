q_heads: 48
kv_heads: 8
head_dim: 128
hidden: 6144
experts: 8
top_k: 2
layers: 56
