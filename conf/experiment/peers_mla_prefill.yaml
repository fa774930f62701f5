# @package _global_
defaults:
  - override /scenario: prefill
  - override /model: deepseek_v3
summary: Ours against the peers on one prompt of 8k tokens, in MLA prefill with 16 heads
backends: [sdpa, triton, flash3, flashinfer]
tp: 8
shapes:
  - {batch: 1, q_len: 8k}
