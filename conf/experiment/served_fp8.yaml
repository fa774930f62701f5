# @package _global_
defaults: [served, _self_]
summary: The same on Qwen3-32B with an fp8 cache
kv_dtype: fp8
hydra:
  sweeper:
    params:
      model: qwen3_32b
