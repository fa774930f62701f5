# @package _global_
defaults: [peers, _self_]
summary: The same peers decoding one long request or many short ones, on a whole model and on an eighth
backends: [sdpa, sdpa_cudnn, triton, flash3,
  {name: flash3_split, prepare: flash3, grid: {num_splits: [8, 32]}}, flash3_preappended, flash4,
  flashinfer_fa2, flashinfer_fa3, flashinfer_preappended, flashinfer_cuda_cores, flashinfer_batch,
  flashinfer_batch_preappended, xqa, xqa_preappended, trtllm_gen, trtllm_gen_preappended,
  cudnn_paged, cudnn_paged_preappended, vllm_triton, vllm_triton_preappended]
shapes:
  - {label: single, batch: 1, context: 4k}
  - {label: long, batch: 1, context: 128k}
  - {label: uneven, batch: 24, context: 1500}
  - {label: busy, batch: 32, context: 2k}
  - {label: many, batch: 200, context: 900}
hydra:
  sweeper:
    params:
      scenario: decode,paged_decode
      model: llama3_70b,gpt_oss_120b
      tp: 1,8
