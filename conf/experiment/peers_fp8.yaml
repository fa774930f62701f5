# @package _global_
defaults:
  - peers_sinks
  - override /model: qwen3_32b
summary: The peers' attention calls alone, decoding from an fp8 cache
backends: [triton, xqa_preappended, flashinfer_preappended, flash3_preappended]
kv_dtype: fp8
