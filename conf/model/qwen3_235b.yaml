q_heads: 64
kv_heads: 4
head_dim: 128
hidden: 4096
experts: 128
top_k: 8
layers: 94
