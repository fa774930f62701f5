# @package _global_
# Written by tests/benchmarks/random_shapes.py.
summary: Ours against the peers in paged_decode, on 32 random shapes (seed 5)
backends: [triton, xqa_preappended, flashinfer_preappended, cudnn_paged_preappended]
baseline: triton
page_size: 16
only: ${hydra:runtime.choices.model}_tp${tp}
hydra:
  sweeper:
    params: {scenario: paged_decode, model: 'llama2_7b,llama3_8b,llama3_70b,llama3_405b,llama4_scout,glm4_5,gpt_oss_120b,gemma2_9b',
      tp: '1,2,4,8'}
shapes:
- {label: llama2_7b_tp1, batch: 31, context: 160}
- {label: llama2_7b_tp2, batch: 9, context: 365}
- {label: llama2_7b_tp4, batch: 99, context: 123}
- {label: llama2_7b_tp8, batch: 6, context: 47}
- {label: llama3_8b_tp1, batch: 9, context: 98}
- {label: llama3_8b_tp2, batch: 1, context: 1161}
- {label: llama3_8b_tp4, batch: 11, context: 26}
- {label: llama3_8b_tp8, batch: 27, context: 18}
- {label: llama3_70b_tp1, batch: 5, context: 114}
- {label: llama3_70b_tp2, batch: 59, context: 1128}
- {label: llama3_70b_tp4, batch: 2, context: 10611}
- {label: llama3_70b_tp8, batch: 64, context: 7108}
- {label: llama3_405b_tp1, batch: 13, context: 3506}
- {label: llama3_405b_tp2, batch: 17, context: 3167}
- {label: llama3_405b_tp4, batch: 10, context: 92}
- {label: llama3_405b_tp8, batch: 1, context: 26}
- {label: llama4_scout_tp1, batch: 4, context: 551}
- {label: llama4_scout_tp2, batch: 2, context: 22}
- {label: llama4_scout_tp4, batch: 11, context: 36}
- {label: llama4_scout_tp8, batch: 2, context: 101}
- {label: glm4_5_tp1, batch: 2, context: 225}
- {label: glm4_5_tp2, batch: 4, context: 3550}
- {label: glm4_5_tp4, batch: 49, context: 2080}
- {label: glm4_5_tp8, batch: 256, context: 10005}
- {label: gpt_oss_120b_tp1, batch: 84, context: 9641}
- {label: gpt_oss_120b_tp2, batch: 6, context: 2855}
- {label: gpt_oss_120b_tp4, batch: 467, context: 570}
- {label: gpt_oss_120b_tp8, batch: 2, context: 2722}
- {label: gemma2_9b_tp1, batch: 2, context: 30}
- {label: gemma2_9b_tp2, batch: 72, context: 1821}
- {label: gemma2_9b_tp4, batch: 2, context: 20092}
- {label: gemma2_9b_tp8, batch: 494, context: 2156}
