# @package _global_
# Written by tests/benchmarks/random_shapes.py.
summary: Ours against the peers in decode, on 32 random shapes (seed 5)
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
- {label: llama2_7b_tp1, batch: 14, context: 635}
- {label: llama2_7b_tp2, batch: 80, context: 213}
- {label: llama2_7b_tp4, batch: 4, context: 4107}
- {label: llama2_7b_tp8, batch: 34, context: 77}
- {label: llama3_8b_tp1, batch: 7, context: 20555}
- {label: llama3_8b_tp2, batch: 96, context: 139}
- {label: llama3_8b_tp4, batch: 66, context: 45}
- {label: llama3_8b_tp8, batch: 273, context: 608}
- {label: llama3_70b_tp1, batch: 61, context: 138}
- {label: llama3_70b_tp2, batch: 2, context: 14469}
- {label: llama3_70b_tp4, batch: 24, context: 195}
- {label: llama3_70b_tp8, batch: 1, context: 31}
- {label: llama3_405b_tp1, batch: 1, context: 751}
- {label: llama3_405b_tp2, batch: 7, context: 2055}
- {label: llama3_405b_tp4, batch: 7, context: 752}
- {label: llama3_405b_tp8, batch: 112, context: 816}
- {label: llama4_scout_tp1, batch: 4, context: 324}
- {label: llama4_scout_tp2, batch: 7, context: 14139}
- {label: llama4_scout_tp4, batch: 31, context: 166}
- {label: llama4_scout_tp8, batch: 8, context: 61}
- {label: glm4_5_tp1, batch: 52, context: 1567}
- {label: glm4_5_tp2, batch: 2, context: 53}
- {label: glm4_5_tp4, batch: 32, context: 1113}
- {label: glm4_5_tp8, batch: 110, context: 11076}
- {label: gpt_oss_120b_tp1, batch: 12, context: 67}
- {label: gpt_oss_120b_tp2, batch: 28, context: 839}
- {label: gpt_oss_120b_tp4, batch: 3, context: 408}
- {label: gpt_oss_120b_tp8, batch: 444, context: 145}
- {label: gemma2_9b_tp1, batch: 2, context: 3065}
- {label: gemma2_9b_tp2, batch: 64, context: 4372}
- {label: gemma2_9b_tp4, batch: 32, context: 13002}
- {label: gemma2_9b_tp8, batch: 9, context: 894}
