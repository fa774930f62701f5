# @package _global_
defaults:
  - peers_sinks
  - override /scenario: mla_decode
  - override /model: deepseek_v3
summary: The peers' attention calls alone, in MLA decode with 128 heads and with 16
backends:
  - triton
  - flashinfer_preappended
  - flash3_preappended
  - {name: flash3_split, prepare: flash3_preappended, grid: {num_splits: [1, 32]}}
  - flashmla_preappended
page_size: 64
