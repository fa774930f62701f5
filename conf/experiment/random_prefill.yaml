# @package _global_
# Written by tests/benchmarks/random_shapes.py.
summary: Ours against the peers in prefill, on 32 random shapes (seed 4)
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
- {label: llama2_7b_tp1, batch: 100, q_len: 27}
- {label: llama2_7b_tp2, batch: 283, q_len: 257}
- {label: llama2_7b_tp4, batch: 207, q_len: 270}
- {label: llama2_7b_tp8, batch: 72, q_len: 3581}
- {label: llama3_8b_tp1, batch: 5, q_len: 12277}
- {label: llama3_8b_tp2, batch: 1, q_len: 2529}
- {label: llama3_8b_tp4, batch: 7, q_len: 14556}
- {label: llama3_8b_tp8, batch: 202, q_len: 2753}
- {label: llama3_70b_tp1, batch: 2, q_len: 31714}
- {label: llama3_70b_tp2, batch: 70, q_len: 28}
- {label: llama3_70b_tp4, batch: 8, q_len: 48560}
- {label: llama3_70b_tp8, batch: 22, q_len: 61}
- {label: llama3_405b_tp1, batch: 1, q_len: 2613}
- {label: llama3_405b_tp2, batch: 25, q_len: 64}
- {label: llama3_405b_tp4, batch: 255, q_len: 90}
- {label: llama3_405b_tp8, batch: 97, q_len: 86}
- {label: llama4_scout_tp1, batch: 22, q_len: 332}
- {label: llama4_scout_tp2, batch: 16, q_len: 56}
- {label: llama4_scout_tp4, batch: 1, q_len: 1630}
- {label: llama4_scout_tp8, batch: 26, q_len: 193}
- {label: glm4_5_tp1, batch: 3, q_len: 97}
- {label: glm4_5_tp2, batch: 2, q_len: 59}
- {label: glm4_5_tp4, batch: 13, q_len: 150}
- {label: glm4_5_tp8, batch: 4, q_len: 29}
- {label: gpt_oss_120b_tp1, batch: 2, q_len: 211}
- {label: gpt_oss_120b_tp2, batch: 123, q_len: 18}
- {label: gpt_oss_120b_tp4, batch: 1, q_len: 193}
- {label: gpt_oss_120b_tp8, batch: 6, q_len: 20346}
- {label: gemma2_9b_tp1, batch: 2, q_len: 454}
- {label: gemma2_9b_tp2, batch: 150, q_len: 55}
- {label: gemma2_9b_tp4, batch: 8, q_len: 857}
- {label: gemma2_9b_tp8, batch: 183, q_len: 405}
