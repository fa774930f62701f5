# @package _global_
defaults:
  - override /scenario: prefill
summary: Our dense prefill against every peer, from short prompts to a chunk of a long one
backends:
  - sdpa
  - sdpa_cudnn
  - triton
  - flash3
  - {name: flash3_split, prepare: flash3, grid: {num_splits: [1, 2]}}
  - flash4
  - flashinfer_fa2
  - flashinfer_fa3
shapes:
  - {label: short, batch: 64, q_len: 100}
  - {label: several, batch: 8, q_len: 512}
  - {label: single, batch: 1, q_len: 4k}
  - {label: pair, batch: 2, q_len: 4k}
  - {label: long, batch: 1, q_len: 16k}
  - {label: chunk, batch: 1, q_len: 256, prefix: 32512}
  - {label: video, batch: 1, q_len: 20000, causal: false}
hydra:
  sweeper:
    params:
      model: llama3_70b
      tp: 1,8
