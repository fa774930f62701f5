# @package _global_
# Written by tests/benchmarks/random_shapes.py.
summary: Ours against the peers in prefill, on 32 random shapes (seed 6)
backends:
- triton
- sdpa_cudnn
- flash3
- name: flash3_split
  prepare: flash3
  grid:
    num_splits: [1, 2]
- flash4
baseline: triton
only: ${hydra:runtime.choices.model}_tp${tp}
hydra:
  sweeper:
    params: {scenario: prefill, model: 'llama2_7b,llama3_8b,llama3_70b,llama3_405b,llama4_scout,glm4_5,gpt_oss_120b,gemma2_9b',
      tp: '1,2,4,8'}
shapes:
- {label: llama2_7b_tp1, batch: 1, q_len: 59809}
- {label: llama2_7b_tp2, batch: 5, q_len: 18575}
- {label: llama2_7b_tp4, batch: 421, q_len: 211}
- {label: llama2_7b_tp8, batch: 131, q_len: 752}
- {label: llama3_8b_tp1, batch: 28, q_len: 276}
- {label: llama3_8b_tp2, batch: 71, q_len: 99}
- {label: llama3_8b_tp4, batch: 58, q_len: 53}
- {label: llama3_8b_tp8, batch: 10, q_len: 12252}
- {label: llama3_70b_tp1, batch: 101, q_len: 24}
- {label: llama3_70b_tp2, batch: 8, q_len: 8763}
- {label: llama3_70b_tp4, batch: 1, q_len: 393}
- {label: llama3_70b_tp8, batch: 24, q_len: 511}
- {label: llama3_405b_tp1, batch: 4, q_len: 290}
- {label: llama3_405b_tp2, batch: 7, q_len: 47}
- {label: llama3_405b_tp4, batch: 72, q_len: 133}
- {label: llama3_405b_tp8, batch: 3, q_len: 17445}
- {label: llama4_scout_tp1, batch: 73, q_len: 42}
- {label: llama4_scout_tp2, batch: 3, q_len: 513}
- {label: llama4_scout_tp4, batch: 53, q_len: 20}
- {label: llama4_scout_tp8, batch: 5, q_len: 63}
- {label: glm4_5_tp1, batch: 26, q_len: 341}
- {label: glm4_5_tp2, batch: 2, q_len: 7115}
- {label: glm4_5_tp4, batch: 11, q_len: 25}
- {label: glm4_5_tp8, batch: 69, q_len: 48}
- {label: gpt_oss_120b_tp1, batch: 34, q_len: 594}
- {label: gpt_oss_120b_tp2, batch: 1, q_len: 1056}
- {label: gpt_oss_120b_tp4, batch: 2, q_len: 103}
- {label: gpt_oss_120b_tp8, batch: 10, q_len: 114}
- {label: gemma2_9b_tp1, batch: 3, q_len: 103}
- {label: gemma2_9b_tp2, batch: 4, q_len: 3993}
- {label: gemma2_9b_tp4, batch: 20, q_len: 1321}
- {label: gemma2_9b_tp8, batch: 87, q_len: 21}
