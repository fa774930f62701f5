# @package _global_
defaults:
  - override /scenario: prefill
  - override /model: deepseek_v3
summary: Ours against the peers on prompts of 512 to 32k tokens, in MLA prefill
backends:
  - triton
  - flash3
  - {name: flash3_split, prepare: flash3, grid: {num_splits: [1]}}
  - flash4
  - sdpa_cudnn
  - flashinfer_fa3
baseline: triton
tp: [1, 8]
shapes:
  - {batch: 1, q_len: 512}
  - {batch: 1, q_len: 2k}
  - {batch: 1, q_len: 8k}
  - {batch: 1, q_len: 32k}
