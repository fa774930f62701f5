# @package _global_
summary: Ours against the peers on the windows, sinks and scales of gpt-oss and Gemma 3, at tp=8
backends: [sdpa, triton, flash3, flashinfer, xqa, vllm_triton]
layers: all
tp: 8
page_size: 16
hydra:
  sweeper:
    params:
      scenario: paged_decode,paged_prefill
      model: gpt_oss_120b,gemma3_27b
