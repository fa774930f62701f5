# @package _global_
summary: Our attention kernels against every peer, as in outputs/reference
backends:
  - sdpa
  - sdpa_cudnn
  - triton
  - flash3
  - {name: flash3_split, prepare: flash3, grid: {num_splits: [1, 8, 32]}}
  - flash3_preappended
  - flash4
  - flashinfer_fa2
  - flashinfer_fa3
  - flashinfer_preappended
  - flashinfer_cuda_cores
  - flashinfer_batch
  - flashinfer_batch_preappended
  - xqa
  - xqa_preappended
  - trtllm_gen
  - trtllm_gen_preappended
  - cudnn_paged
  - cudnn_paged_preappended
  - vllm_triton
  - vllm_triton_preappended
page_size: 16
hydra:
  sweeper:
    params:
      scenario: decode,prefill,paged_decode,paged_prefill
      model: llama3_8b,llama3_70b,qwen2_7b
