# @package _global_
summary: The four kernel scenarios, on four models
hydra:
  sweeper:
    params:
      scenario: decode,prefill,paged_decode,paged_prefill
      model: llama3_8b,llama3_70b,qwen2_7b,llama3_8b_d64
