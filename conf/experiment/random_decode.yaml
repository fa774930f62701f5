# @package _global_
# Written by tests/benchmarks/random_shapes.py.
summary: Ours against the peers in decode, on 32 random shapes (seed 6)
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
- {label: llama2_7b_tp1, batch: 1, context: 3765}
- {label: llama2_7b_tp2, batch: 2, context: 5249}
- {label: llama2_7b_tp4, batch: 1, context: 198}
- {label: llama2_7b_tp8, batch: 14, context: 475}
- {label: llama3_8b_tp1, batch: 18, context: 126}
- {label: llama3_8b_tp2, batch: 35, context: 9674}
- {label: llama3_8b_tp4, batch: 4, context: 133}
- {label: llama3_8b_tp8, batch: 404, context: 30}
- {label: llama3_70b_tp1, batch: 6, context: 1902}
- {label: llama3_70b_tp2, batch: 4, context: 104}
- {label: llama3_70b_tp4, batch: 1, context: 40553}
- {label: llama3_70b_tp8, batch: 1, context: 34518}
- {label: llama3_405b_tp1, batch: 4, context: 14760}
- {label: llama3_405b_tp2, batch: 29, context: 215}
- {label: llama3_405b_tp4, batch: 86, context: 652}
- {label: llama3_405b_tp8, batch: 12, context: 19113}
- {label: llama4_scout_tp1, batch: 8, context: 718}
- {label: llama4_scout_tp2, batch: 2, context: 27}
- {label: llama4_scout_tp4, batch: 2, context: 50736}
- {label: llama4_scout_tp8, batch: 27, context: 112519}
- {label: glm4_5_tp1, batch: 7, context: 351}
- {label: glm4_5_tp2, batch: 6, context: 280}
- {label: glm4_5_tp4, batch: 19, context: 23}
- {label: glm4_5_tp8, batch: 2, context: 109}
- {label: gpt_oss_120b_tp1, batch: 27, context: 92}
- {label: gpt_oss_120b_tp2, batch: 12, context: 467}
- {label: gpt_oss_120b_tp4, batch: 36, context: 95}
- {label: gpt_oss_120b_tp8, batch: 28, context: 19531}
- {label: gemma2_9b_tp1, batch: 1, context: 22422}
- {label: gemma2_9b_tp2, batch: 5, context: 316}
- {label: gemma2_9b_tp4, batch: 156, context: 32}
- {label: gemma2_9b_tp8, batch: 8, context: 491}
