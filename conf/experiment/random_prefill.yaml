# @package _global_
# Written by tests/benchmarks/random_shapes.py.
summary: Ours against the peers in prefill, on 32 random shapes (seed 5)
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
- {label: llama2_7b_tp1, batch: 2, q_len: 1442}
- {label: llama2_7b_tp2, batch: 1, q_len: 17406}
- {label: llama2_7b_tp4, batch: 3, q_len: 2086}
- {label: llama2_7b_tp8, batch: 135, q_len: 786}
- {label: llama3_8b_tp1, batch: 10, q_len: 26}
- {label: llama3_8b_tp2, batch: 5, q_len: 88}
- {label: llama3_8b_tp4, batch: 16, q_len: 68}
- {label: llama3_8b_tp8, batch: 5, q_len: 173}
- {label: llama3_70b_tp1, batch: 34, q_len: 688}
- {label: llama3_70b_tp2, batch: 363, q_len: 38}
- {label: llama3_70b_tp4, batch: 19, q_len: 233}
- {label: llama3_70b_tp8, batch: 14, q_len: 1475}
- {label: llama3_405b_tp1, batch: 63, q_len: 211}
- {label: llama3_405b_tp2, batch: 175, q_len: 243}
- {label: llama3_405b_tp4, batch: 7, q_len: 266}
- {label: llama3_405b_tp8, batch: 72, q_len: 672}
- {label: llama4_scout_tp1, batch: 10, q_len: 700}
- {label: llama4_scout_tp2, batch: 3, q_len: 29627}
- {label: llama4_scout_tp4, batch: 14, q_len: 1750}
- {label: llama4_scout_tp8, batch: 158, q_len: 185}
- {label: glm4_5_tp1, batch: 1, q_len: 24200}
- {label: glm4_5_tp2, batch: 4, q_len: 8339}
- {label: glm4_5_tp4, batch: 2, q_len: 25}
- {label: glm4_5_tp8, batch: 99, q_len: 2143}
- {label: gpt_oss_120b_tp1, batch: 188, q_len: 767}
- {label: gpt_oss_120b_tp2, batch: 2, q_len: 1746}
- {label: gpt_oss_120b_tp4, batch: 30, q_len: 11352}
- {label: gpt_oss_120b_tp8, batch: 16, q_len: 1484}
- {label: gemma2_9b_tp1, batch: 6, q_len: 648}
- {label: gemma2_9b_tp2, batch: 1, q_len: 738}
- {label: gemma2_9b_tp4, batch: 10, q_len: 388}
- {label: gemma2_9b_tp8, batch: 3, q_len: 27922}
