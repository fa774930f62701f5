# Not a real model: llama3_8b with narrow heads.
q_heads: 32
kv_heads: 8
head_dim: 64
hidden: 4096
layers: 32
