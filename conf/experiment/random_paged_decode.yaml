# @package _global_
# Written by tests/benchmarks/random_shapes.py.
summary: Ours against the peers in paged_decode, on 32 random shapes (seed 2)
backends: [triton, xqa_preappended, flashinfer_preappended, cudnn_paged_preappended]
baseline: triton
page_size: 16
only: ${hydra:runtime.choices.model}_tp${tp}
hydra:
  sweeper:
    params: {scenario: paged_decode, model: 'llama2_7b,llama3_8b,llama3_70b,llama3_405b,llama4_scout,glm4_5,gpt_oss_120b,gemma2_9b',
      tp: '1,2,4,8'}
shapes:
- {label: llama2_7b_tp1, batch: 14, context: 4542}
- {label: llama2_7b_tp2, batch: 14, context: 7161}
- {label: llama2_7b_tp4, batch: 2, context: 50023}
- {label: llama2_7b_tp8, batch: 3, context: 16}
- {label: llama3_8b_tp1, batch: 2, context: 17}
- {label: llama3_8b_tp2, batch: 229, context: 438}
- {label: llama3_8b_tp4, batch: 2, context: 83144}
- {label: llama3_8b_tp8, batch: 1, context: 27}
- {label: llama3_70b_tp1, batch: 115, context: 344}
- {label: llama3_70b_tp2, batch: 7, context: 487}
- {label: llama3_70b_tp4, batch: 53, context: 6754}
- {label: llama3_70b_tp8, batch: 26, context: 12723}
- {label: llama3_405b_tp1, batch: 2, context: 40}
- {label: llama3_405b_tp2, batch: 15, context: 178}
- {label: llama3_405b_tp4, batch: 10, context: 25}
- {label: llama3_405b_tp8, batch: 88, context: 5296}
- {label: llama4_scout_tp1, batch: 2, context: 23229}
- {label: llama4_scout_tp2, batch: 1, context: 1556}
- {label: llama4_scout_tp4, batch: 4, context: 335}
- {label: llama4_scout_tp8, batch: 12, context: 145}
- {label: glm4_5_tp1, batch: 10, context: 277}
- {label: glm4_5_tp2, batch: 7, context: 218}
- {label: glm4_5_tp4, batch: 87, context: 33}
- {label: glm4_5_tp8, batch: 12, context: 130}
- {label: gpt_oss_120b_tp1, batch: 35, context: 275}
- {label: gpt_oss_120b_tp2, batch: 3, context: 243}
- {label: gpt_oss_120b_tp4, batch: 354, context: 1854}
- {label: gpt_oss_120b_tp8, batch: 388, context: 50}
- {label: gemma2_9b_tp1, batch: 2, context: 72}
- {label: gemma2_9b_tp2, batch: 39, context: 6818}
- {label: gemma2_9b_tp4, batch: 156, context: 44}
- {label: gemma2_9b_tp8, batch: 38, context: 323}
