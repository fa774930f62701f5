# @package _global_
summary: Ours against the peers on DeepSeek-V3's absorbed decode and its prefill, at tp=8
backends: [sdpa, triton, flash3, flashinfer, flashmla]
layers: all
tp: 8
hydra:
  sweeper:
    params:
      scenario: mla_decode,prefill
      model: deepseek_v3
