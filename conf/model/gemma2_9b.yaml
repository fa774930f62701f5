q_heads: 16
kv_heads: 8
head_dim: 256
hidden: 3584
softcap: 50
layers:
  - {count: 21, window: 4096}
  - {count: 21}
