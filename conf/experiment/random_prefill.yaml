# @package _global_
# Written by tests/benchmarks/random_shapes.py.
summary: Ours against the peers in prefill, on 32 random shapes (seed 2)
backends: [triton, sdpa_cudnn, flash3, flash4]
baseline: triton
only: ${hydra:runtime.choices.model}_tp${tp}
hydra:
  sweeper:
    params: {scenario: prefill, model: 'llama2_7b,llama3_8b,llama3_70b,llama3_405b,llama4_scout,glm4_5,gpt_oss_120b,gemma2_9b',
      tp: '1,2,4,8'}
shapes:
- {label: llama2_7b_tp1, batch: 12, q_len: 277}
- {label: llama2_7b_tp2, batch: 8, q_len: 2681}
- {label: llama2_7b_tp4, batch: 42, q_len: 5161}
- {label: llama2_7b_tp8, batch: 7, q_len: 4858}
- {label: llama3_8b_tp1, batch: 8, q_len: 5085}
- {label: llama3_8b_tp2, batch: 10, q_len: 24}
- {label: llama3_8b_tp4, batch: 55, q_len: 314}
- {label: llama3_8b_tp8, batch: 4, q_len: 208}
- {label: llama3_70b_tp1, batch: 2, q_len: 16}
- {label: llama3_70b_tp2, batch: 1, q_len: 74957}
- {label: llama3_70b_tp4, batch: 4, q_len: 41}
- {label: llama3_70b_tp8, batch: 27, q_len: 451}
- {label: llama3_405b_tp1, batch: 88, q_len: 37}
- {label: llama3_405b_tp2, batch: 47, q_len: 47}
- {label: llama3_405b_tp4, batch: 24, q_len: 1911}
- {label: llama3_405b_tp8, batch: 38, q_len: 3587}
- {label: llama4_scout_tp1, batch: 2, q_len: 35}
- {label: llama4_scout_tp2, batch: 136, q_len: 82}
- {label: llama4_scout_tp4, batch: 2, q_len: 197}
- {label: llama4_scout_tp8, batch: 2, q_len: 607}
- {label: glm4_5_tp1, batch: 32, q_len: 180}
- {label: glm4_5_tp2, batch: 3, q_len: 546}
- {label: glm4_5_tp4, batch: 1, q_len: 4672}
- {label: glm4_5_tp8, batch: 149, q_len: 782}
- {label: gpt_oss_120b_tp1, batch: 6, q_len: 1718}
- {label: gpt_oss_120b_tp2, batch: 276, q_len: 248}
- {label: gpt_oss_120b_tp4, batch: 8, q_len: 24}
- {label: gpt_oss_120b_tp8, batch: 2, q_len: 1334}
- {label: gemma2_9b_tp1, batch: 25, q_len: 458}
- {label: gemma2_9b_tp2, batch: 102, q_len: 1435}
- {label: gemma2_9b_tp4, batch: 4, q_len: 21822}
- {label: gemma2_9b_tp8, batch: 14, q_len: 44}
