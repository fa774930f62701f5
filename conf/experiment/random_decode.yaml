# @package _global_
# Written by tests/benchmarks/random_shapes.py.
summary: Ours against the peers in decode, on 32 random shapes (seed 3)
backends: [triton, sdpa_cudnn, flash3, flash4]
baseline: triton
only: ${hydra:runtime.choices.model}_tp${tp}
hydra:
  sweeper:
    params: {scenario: decode, model: 'llama2_7b,llama3_8b,llama3_70b,llama3_405b,llama4_scout,glm4_5,gpt_oss_120b,gemma2_9b',
      tp: '1,2,4,8'}
shapes:
- {label: llama2_7b_tp1, batch: 5, context: 309}
- {label: llama2_7b_tp2, batch: 120, context: 351}
- {label: llama2_7b_tp4, batch: 14, context: 11037}
- {label: llama2_7b_tp8, batch: 32, context: 36}
- {label: llama3_8b_tp1, batch: 7, context: 70870}
- {label: llama3_8b_tp2, batch: 2, context: 37}
- {label: llama3_8b_tp4, batch: 66, context: 15701}
- {label: llama3_8b_tp8, batch: 2, context: 25302}
- {label: llama3_70b_tp1, batch: 6, context: 35760}
- {label: llama3_70b_tp2, batch: 5, context: 39}
- {label: llama3_70b_tp4, batch: 1, context: 1442}
- {label: llama3_70b_tp8, batch: 2, context: 99}
- {label: llama3_405b_tp1, batch: 12, context: 1644}
- {label: llama3_405b_tp2, batch: 2, context: 40}
- {label: llama3_405b_tp4, batch: 2, context: 1085}
- {label: llama3_405b_tp8, batch: 10, context: 639}
- {label: llama4_scout_tp1, batch: 3, context: 73}
- {label: llama4_scout_tp2, batch: 186, context: 64}
- {label: llama4_scout_tp4, batch: 9, context: 315}
- {label: llama4_scout_tp8, batch: 380, context: 505}
- {label: glm4_5_tp1, batch: 143, context: 128}
- {label: glm4_5_tp2, batch: 3, context: 2730}
- {label: glm4_5_tp4, batch: 303, context: 60}
- {label: glm4_5_tp8, batch: 2, context: 8594}
- {label: gpt_oss_120b_tp1, batch: 4, context: 18}
- {label: gpt_oss_120b_tp2, batch: 39, context: 1112}
- {label: gpt_oss_120b_tp4, batch: 8, context: 13131}
- {label: gpt_oss_120b_tp8, batch: 42, context: 435}
- {label: gemma2_9b_tp1, batch: 11, context: 165}
- {label: gemma2_9b_tp2, batch: 123, context: 580}
- {label: gemma2_9b_tp4, batch: 1, context: 118}
- {label: gemma2_9b_tp8, batch: 3, context: 19}
