# @package _global_
# Written by tests/benchmarks/random_shapes.py.
summary: Ours against the peers in decode, on 32 random shapes (seed 4)
backends:
- triton
- sdpa_cudnn
- flash3
- name: flash3_split
  prepare: flash3
  grid:
    num_splits: [1, 8, 32]
- flash4
baseline: triton
only: ${hydra:runtime.choices.model}_tp${tp}
hydra:
  sweeper:
    params: {scenario: decode, model: 'llama2_7b,llama3_8b,llama3_70b,llama3_405b,llama4_scout,glm4_5,gpt_oss_120b,gemma2_9b',
      tp: '1,2,4,8'}
shapes:
- {label: llama2_7b_tp1, batch: 3, context: 18}
- {label: llama2_7b_tp2, batch: 5, context: 9366}
- {label: llama2_7b_tp4, batch: 14, context: 7759}
- {label: llama2_7b_tp8, batch: 2, context: 47}
- {label: llama3_8b_tp1, batch: 3, context: 371}
- {label: llama3_8b_tp2, batch: 380, context: 2147}
- {label: llama3_8b_tp4, batch: 6, context: 2222}
- {label: llama3_8b_tp8, batch: 3, context: 305}
- {label: llama3_70b_tp1, batch: 6, context: 44597}
- {label: llama3_70b_tp2, batch: 18, context: 107}
- {label: llama3_70b_tp4, batch: 3, context: 3715}
- {label: llama3_70b_tp8, batch: 11, context: 90544}
- {label: llama3_405b_tp1, batch: 6, context: 40919}
- {label: llama3_405b_tp2, batch: 13, context: 240}
- {label: llama3_405b_tp4, batch: 2, context: 248}
- {label: llama3_405b_tp8, batch: 12, context: 17}
- {label: llama4_scout_tp1, batch: 7, context: 5777}
- {label: llama4_scout_tp2, batch: 23, context: 817}
- {label: llama4_scout_tp4, batch: 2, context: 1714}
- {label: llama4_scout_tp8, batch: 146, context: 43}
- {label: glm4_5_tp1, batch: 14, context: 3402}
- {label: glm4_5_tp2, batch: 298, context: 533}
- {label: glm4_5_tp4, batch: 90, context: 413}
- {label: glm4_5_tp8, batch: 2, context: 5834}
- {label: gpt_oss_120b_tp1, batch: 66, context: 1346}
- {label: gpt_oss_120b_tp2, batch: 28, context: 401}
- {label: gpt_oss_120b_tp4, batch: 1, context: 41}
- {label: gpt_oss_120b_tp8, batch: 56, context: 43420}
- {label: gemma2_9b_tp1, batch: 105, context: 482}
- {label: gemma2_9b_tp2, batch: 3, context: 685}
- {label: gemma2_9b_tp4, batch: 42, context: 624}
- {label: gemma2_9b_tp8, batch: 7, context: 357}
