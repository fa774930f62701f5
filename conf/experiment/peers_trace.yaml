# @package _global_
defaults: [peers, _self_]
summary: Our paged decode against every peer, on the first requests of trace=FILE
backends:
  - sdpa
  - triton
  - flash3
  - flash3_preappended
  - flash4
  - flashinfer_preappended
  - flashinfer_cuda_cores
  - flashinfer_batch_preappended
  - xqa
  - xqa_preappended
  - trtllm_gen
  - trtllm_gen_preappended
  - cudnn_paged
  - cudnn_paged_preappended
  - vllm_triton_preappended
trace: ???
batch: [8, 32, 64]
hydra:
  sweeper:
    params:
      scenario: paged_decode
