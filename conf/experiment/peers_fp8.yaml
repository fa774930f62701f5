# @package _global_
defaults:
  - peers_sinks
  - _self_
summary: The peers' attention calls alone, decoding from an fp8 cache
backends: [triton, xqa_preappended, flashinfer_preappended, flash3_preappended]
kv_dtype: fp8
hydra:
  sweeper:
    params:
      model: llama3_70b,qwen3_32b
