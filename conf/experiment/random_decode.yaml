# @package _global_
# Written by tests/benchmarks/random_shapes.py.
summary: Ours against the peers in decode, on 32 random shapes (seed 2)
backends: [triton, sdpa_cudnn, flash3, flash4]
baseline: triton
only: ${hydra:runtime.choices.model}_tp${tp}
hydra:
  sweeper:
    params: {scenario: decode, model: 'llama2_7b,llama3_8b,llama3_70b,llama3_405b,llama4_scout,glm4_5,gpt_oss_120b,gemma2_9b',
      tp: '1,2,4,8'}
shapes:
- {label: llama2_7b_tp1, batch: 1, context: 326}
- {label: llama2_7b_tp2, batch: 5, context: 2081}
- {label: llama2_7b_tp4, batch: 195, context: 279}
- {label: llama2_7b_tp8, batch: 43, context: 170}
- {label: llama3_8b_tp1, batch: 18, context: 6475}
- {label: llama3_8b_tp2, batch: 6, context: 20434}
- {label: llama3_8b_tp4, batch: 1, context: 4382}
- {label: llama3_8b_tp8, batch: 2, context: 2662}
- {label: llama3_70b_tp1, batch: 10, context: 360}
- {label: llama3_70b_tp2, batch: 367, context: 19}
- {label: llama3_70b_tp4, batch: 2, context: 3417}
- {label: llama3_70b_tp8, batch: 308, context: 27}
- {label: llama3_405b_tp1, batch: 85, context: 1722}
- {label: llama3_405b_tp2, batch: 2, context: 1058}
- {label: llama3_405b_tp4, batch: 21, context: 1511}
- {label: llama3_405b_tp8, batch: 1, context: 497}
- {label: llama4_scout_tp1, batch: 3, context: 88}
- {label: llama4_scout_tp2, batch: 2, context: 52399}
- {label: llama4_scout_tp4, batch: 38, context: 365}
- {label: llama4_scout_tp8, batch: 448, context: 478}
- {label: glm4_5_tp1, batch: 8, context: 1562}
- {label: glm4_5_tp2, batch: 241, context: 2597}
- {label: glm4_5_tp4, batch: 44, context: 162}
- {label: glm4_5_tp8, batch: 3, context: 119}
- {label: gpt_oss_120b_tp1, batch: 19, context: 4330}
- {label: gpt_oss_120b_tp2, batch: 6, context: 1468}
- {label: gpt_oss_120b_tp4, batch: 4, context: 16026}
- {label: gpt_oss_120b_tp8, batch: 491, context: 54}
- {label: gemma2_9b_tp1, batch: 3, context: 20}
- {label: gemma2_9b_tp2, batch: 52, context: 39}
- {label: gemma2_9b_tp4, batch: 39, context: 2195}
- {label: gemma2_9b_tp8, batch: 467, context: 106}
