# @package _global_
summary: Our dense kernels against SDPA, on models and shapes that they were not tuned for
backends: [sdpa, triton]
batch: 13
context: 3001
q_len: 1001
hydra:
  sweeper:
    params:
      scenario: decode,prefill
      model: llama2_7b,llama3_405b,falcon_7b,phi3_mini,gemma2_9b
