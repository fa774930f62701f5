# @package _global_
# Written by tests/benchmarks/random_shapes.py.
summary: Ours against the peers in paged_decode, on 32 random shapes (seed 4)
backends: [triton, xqa_preappended, flashinfer_preappended, cudnn_paged_preappended]
baseline: triton
page_size: 16
only: ${hydra:runtime.choices.model}_tp${tp}
hydra:
  sweeper:
    params: {scenario: paged_decode, model: 'llama2_7b,llama3_8b,llama3_70b,llama3_405b,llama4_scout,glm4_5,gpt_oss_120b,gemma2_9b',
      tp: '1,2,4,8'}
shapes:
- {label: llama2_7b_tp1, batch: 2, context: 62}
- {label: llama2_7b_tp2, batch: 67, context: 76}
- {label: llama2_7b_tp4, batch: 3, context: 6025}
- {label: llama2_7b_tp8, batch: 3, context: 41}
- {label: llama3_8b_tp1, batch: 13, context: 40}
- {label: llama3_8b_tp2, batch: 31, context: 109}
- {label: llama3_8b_tp4, batch: 28, context: 774}
- {label: llama3_8b_tp8, batch: 76, context: 573}
- {label: llama3_70b_tp1, batch: 20, context: 18}
- {label: llama3_70b_tp2, batch: 34, context: 312}
- {label: llama3_70b_tp4, batch: 8, context: 8377}
- {label: llama3_70b_tp8, batch: 386, context: 2638}
- {label: llama3_405b_tp1, batch: 293, context: 298}
- {label: llama3_405b_tp2, batch: 8, context: 46421}
- {label: llama3_405b_tp4, batch: 30, context: 83}
- {label: llama3_405b_tp8, batch: 15, context: 4587}
- {label: llama4_scout_tp1, batch: 398, context: 654}
- {label: llama4_scout_tp2, batch: 5, context: 532}
- {label: llama4_scout_tp4, batch: 1, context: 64273}
- {label: llama4_scout_tp8, batch: 54, context: 33637}
- {label: glm4_5_tp1, batch: 101, context: 64}
- {label: glm4_5_tp2, batch: 1, context: 52638}
- {label: glm4_5_tp4, batch: 4, context: 18763}
- {label: glm4_5_tp8, batch: 82, context: 76}
- {label: gpt_oss_120b_tp1, batch: 5, context: 489}
- {label: gpt_oss_120b_tp2, batch: 96, context: 9292}
- {label: gpt_oss_120b_tp4, batch: 16, context: 1216}
- {label: gpt_oss_120b_tp8, batch: 448, context: 44}
- {label: gemma2_9b_tp1, batch: 162, context: 33}
- {label: gemma2_9b_tp2, batch: 2, context: 60685}
- {label: gemma2_9b_tp4, batch: 6, context: 550}
- {label: gemma2_9b_tp8, batch: 92, context: 1793}
