# @package _global_
# Written by tests/benchmarks/random_shapes.py.
summary: Ours against the peers in paged_decode, on 32 random shapes (seed 3)
backends: [triton, xqa_preappended, flashinfer_preappended, cudnn_paged_preappended]
baseline: triton
page_size: 16
only: ${hydra:runtime.choices.model}_tp${tp}
hydra:
  sweeper:
    params: {scenario: paged_decode, model: 'llama2_7b,llama3_8b,llama3_70b,llama3_405b,llama4_scout,glm4_5,gpt_oss_120b,gemma2_9b',
      tp: '1,2,4,8'}
shapes:
- {label: llama2_7b_tp1, batch: 1, context: 3016}
- {label: llama2_7b_tp2, batch: 183, context: 79}
- {label: llama2_7b_tp4, batch: 158, context: 957}
- {label: llama2_7b_tp8, batch: 141, context: 345}
- {label: llama3_8b_tp1, batch: 2, context: 8769}
- {label: llama3_8b_tp2, batch: 11, context: 18}
- {label: llama3_8b_tp4, batch: 444, context: 3201}
- {label: llama3_8b_tp8, batch: 103, context: 70}
- {label: llama3_70b_tp1, batch: 1, context: 97}
- {label: llama3_70b_tp2, batch: 393, context: 288}
- {label: llama3_70b_tp4, batch: 118, context: 30}
- {label: llama3_70b_tp8, batch: 7, context: 205}
- {label: llama3_405b_tp1, batch: 2, context: 104651}
- {label: llama3_405b_tp2, batch: 15, context: 13211}
- {label: llama3_405b_tp4, batch: 87, context: 398}
- {label: llama3_405b_tp8, batch: 33, context: 21155}
- {label: llama4_scout_tp1, batch: 67, context: 42}
- {label: llama4_scout_tp2, batch: 115, context: 2921}
- {label: llama4_scout_tp4, batch: 159, context: 25}
- {label: llama4_scout_tp8, batch: 64, context: 44}
- {label: glm4_5_tp1, batch: 127, context: 334}
- {label: glm4_5_tp2, batch: 5, context: 46}
- {label: glm4_5_tp4, batch: 46, context: 144}
- {label: glm4_5_tp8, batch: 137, context: 837}
- {label: gpt_oss_120b_tp1, batch: 2, context: 7200}
- {label: gpt_oss_120b_tp2, batch: 14, context: 265}
- {label: gpt_oss_120b_tp4, batch: 1, context: 1770}
- {label: gpt_oss_120b_tp8, batch: 315, context: 21278}
- {label: gemma2_9b_tp1, batch: 73, context: 1909}
- {label: gemma2_9b_tp2, batch: 52, context: 4512}
- {label: gemma2_9b_tp4, batch: 25, context: 2366}
- {label: gemma2_9b_tp8, batch: 16, context: 310}
