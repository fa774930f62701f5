# Latent attention (MLA). The heads are those of prefill, which expands K and V from the latent.
q_heads: 64
kv_heads: 64
head_dim: 192
v_head_dim: 128
hidden: 7168
kv_lora_rank: 512
qk_rope_head_dim: 64
experts: 384
top_k: 8
scale: 0.13086079996295005  # 192 ** -0.5 * (1 + 0.1 * ln(32)) ** 2, for YaRN
layers: 61
