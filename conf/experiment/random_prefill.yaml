# @package _global_
# Written by tests/benchmarks/random_shapes.py.
summary: Ours against the peers in prefill, on 32 random shapes (seed 3)
backends: [triton, sdpa_cudnn, flash3, flash4]
baseline: triton
only: ${hydra:runtime.choices.model}_tp${tp}
hydra:
  sweeper:
    params: {scenario: prefill, model: 'llama2_7b,llama3_8b,llama3_70b,llama3_405b,llama4_scout,glm4_5,gpt_oss_120b,gemma2_9b',
      tp: '1,2,4,8'}
shapes:
- {label: llama2_7b_tp1, batch: 1, q_len: 2467}
- {label: llama2_7b_tp2, batch: 23, q_len: 1809}
- {label: llama2_7b_tp4, batch: 119, q_len: 132}
- {label: llama2_7b_tp8, batch: 135, q_len: 28}
- {label: llama3_8b_tp1, batch: 40, q_len: 129}
- {label: llama3_8b_tp2, batch: 5, q_len: 126}
- {label: llama3_8b_tp4, batch: 35, q_len: 16157}
- {label: llama3_8b_tp8, batch: 17, q_len: 18}
- {label: llama3_70b_tp1, batch: 98, q_len: 23}
- {label: llama3_70b_tp2, batch: 4, q_len: 3703}
- {label: llama3_70b_tp4, batch: 8, q_len: 179}
- {label: llama3_70b_tp8, batch: 28, q_len: 20422}
- {label: llama3_405b_tp1, batch: 211, q_len: 65}
- {label: llama3_405b_tp2, batch: 3, q_len: 130}
- {label: llama3_405b_tp4, batch: 177, q_len: 192}
- {label: llama3_405b_tp8, batch: 9, q_len: 36840}
- {label: llama4_scout_tp1, batch: 10, q_len: 447}
- {label: llama4_scout_tp2, batch: 102, q_len: 1057}
- {label: llama4_scout_tp4, batch: 20, q_len: 19}
- {label: llama4_scout_tp8, batch: 1, q_len: 88799}
- {label: glm4_5_tp1, batch: 6, q_len: 8775}
- {label: glm4_5_tp2, batch: 24, q_len: 68}
- {label: glm4_5_tp4, batch: 15, q_len: 13449}
- {label: glm4_5_tp8, batch: 3, q_len: 7435}
- {label: gpt_oss_120b_tp1, batch: 7, q_len: 25750}
- {label: gpt_oss_120b_tp2, batch: 11, q_len: 240}
- {label: gpt_oss_120b_tp4, batch: 108, q_len: 6245}
- {label: gpt_oss_120b_tp8, batch: 6, q_len: 1653}
- {label: gemma2_9b_tp1, batch: 35, q_len: 19}
- {label: gemma2_9b_tp2, batch: 1, q_len: 183}
- {label: gemma2_9b_tp4, batch: 2, q_len: 920}
- {label: gemma2_9b_tp8, batch: 3, q_len: 16325}
