# @package _global_
defaults:
  - override /scenario: paged_prefill
summary: Our paged prefill against every peer, on the batches that a server sends
backends:
  - sdpa
  - triton
  - flash3
  - {name: flash3_split, prepare: flash3, grid: {num_splits: [1, 8, 32]}}
  - flash4
  - flashinfer_fa2
  - flashinfer_fa3
  - flashinfer_batch
  - vllm_triton
page_size: 16
shapes:
  - {label: prompts, batch: 4, q_len: 1k}
  - {label: chunk, batch: 1, q_len: 2k, prefix: 14k}
  - {label: late_chunk, batch: 1, q_len: 512, prefix: 32256}
  - {label: speculative, q_lens: [4, 4, 4, 4], kv_lens: [8192, 10922, 13653, 16384]}
  - label: mixed  # 60 decodes and a chunk
    q_lens: [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
      1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
      512]
    kv_lens: [2048, 2082, 2117, 2152, 2186, 2221, 2256, 2290, 2325, 2360, 2395, 2429, 2464, 2499,
      2533, 2568, 2603, 2638, 2672, 2707, 2742, 2776, 2811, 2846, 2881, 2915, 2950, 2985, 3019,
      3054, 3089, 3124, 3158, 3193, 3228, 3262, 3297, 3332, 3367, 3401, 3436, 3471, 3505, 3540,
      3575, 3610, 3644, 3679, 3714, 3748, 3783, 3818, 3853, 3887, 3922, 3957, 3991, 4026, 4061,
      4096, 2048]
  - label: skewed  # 29 short decodes, a very long one, and a chunk
    q_lens: [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
      1, 256]
    kv_lens: [1024, 1060, 1097, 1133, 1170, 1206, 1243, 1280, 1316, 1353, 1389, 1426, 1462, 1499,
      1536, 1572, 1609, 1645, 1682, 1718, 1755, 1792, 1828, 1865, 1901, 1938, 1974, 2011, 2048,
      60000, 4096]
hydra:
  sweeper:
    params:
      model: llama3_70b,llama4_scout
      tp: 1,8
