# Llama 2 7B has no GQA. Some scripts list it as 32/8/128, which is llama3_8b's geometry.
q_heads: 32
kv_heads: 32
head_dim: 128
hidden: 4096
layers: 32
