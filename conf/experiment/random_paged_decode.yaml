# @package _global_
# Written by tests/benchmarks/random_shapes.py.
summary: Ours against the peers in paged_decode, on 32 random shapes (seed 6)
backends: [triton, xqa_preappended, flashinfer_preappended, cudnn_paged_preappended]
baseline: triton
page_size: 16
only: ${hydra:runtime.choices.model}_tp${tp}
hydra:
  sweeper:
    params: {scenario: paged_decode, model: 'llama2_7b,llama3_8b,llama3_70b,llama3_405b,llama4_scout,glm4_5,gpt_oss_120b,gemma2_9b',
      tp: '1,2,4,8'}
shapes:
- {label: llama2_7b_tp1, batch: 133, context: 870}
- {label: llama2_7b_tp2, batch: 3, context: 1462}
- {label: llama2_7b_tp4, batch: 20, context: 65}
- {label: llama2_7b_tp8, batch: 365, context: 161}
- {label: llama3_8b_tp1, batch: 307, context: 31}
- {label: llama3_8b_tp2, batch: 8, context: 70910}
- {label: llama3_8b_tp4, batch: 17, context: 1359}
- {label: llama3_8b_tp8, batch: 109, context: 2974}
- {label: llama3_70b_tp1, batch: 13, context: 4465}
- {label: llama3_70b_tp2, batch: 25, context: 33}
- {label: llama3_70b_tp4, batch: 5, context: 617}
- {label: llama3_70b_tp8, batch: 38, context: 35}
- {label: llama3_405b_tp1, batch: 4, context: 1838}
- {label: llama3_405b_tp2, batch: 506, context: 76}
- {label: llama3_405b_tp4, batch: 37, context: 49803}
- {label: llama3_405b_tp8, batch: 4, context: 1779}
- {label: llama4_scout_tp1, batch: 334, context: 22}
- {label: llama4_scout_tp2, batch: 3, context: 57}
- {label: llama4_scout_tp4, batch: 200, context: 4965}
- {label: llama4_scout_tp8, batch: 63, context: 408}
- {label: glm4_5_tp1, batch: 194, context: 528}
- {label: glm4_5_tp2, batch: 45, context: 2584}
- {label: glm4_5_tp4, batch: 20, context: 1175}
- {label: glm4_5_tp8, batch: 32, context: 24932}
- {label: gpt_oss_120b_tp1, batch: 3, context: 3711}
- {label: gpt_oss_120b_tp2, batch: 2, context: 59}
- {label: gpt_oss_120b_tp4, batch: 98, context: 1128}
- {label: gpt_oss_120b_tp8, batch: 15, context: 43413}
- {label: gemma2_9b_tp1, batch: 10, context: 16818}
- {label: gemma2_9b_tp2, batch: 1, context: 21215}
- {label: gemma2_9b_tp4, batch: 17, context: 46380}
- {label: gemma2_9b_tp8, batch: 3, context: 39}
