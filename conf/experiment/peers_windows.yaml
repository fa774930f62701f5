# @package _global_
defaults:
  - override /scenario: prefill
summary: Ours against the peers on prompts of 512 to 32k tokens, with windows, sinks and soft caps
backends:
  - triton
  - flash4
  - flashinfer_fa2
  - flashinfer_fa3
  - flex
  - flash3
  - {name: flash3_split, prepare: flash3, grid: {num_splits: [1]}}
baseline: triton
layers: all
tp: [1, 8]
shapes:
  - {batch: 1, q_len: 512}
  - {batch: 1, q_len: 2k}
  - {batch: 1, q_len: 8k}
  - {batch: 1, q_len: 32k}
hydra:
  sweeper:
    params:
      model: gpt_oss_120b,gemma2_9b,gemma3_27b
