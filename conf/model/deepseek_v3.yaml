# Latent attention (MLA). The heads are those of prefill, which expands K and V from the latent.
q_heads: 128
kv_heads: 128
head_dim: 192
v_head_dim: 128
hidden: 7168
kv_lora_rank: 512
qk_rope_head_dim: 64
experts: 256
top_k: 8
scale: 0.1352337788608801  # 192 ** -0.5 * (1 + 0.1 * ln(40)) ** 2, for YaRN
layers: 61
