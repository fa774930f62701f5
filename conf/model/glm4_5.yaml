q_heads: 96
kv_heads: 8
head_dim: 128
hidden: 5120
experts: 160
top_k: 8
layers: 92
