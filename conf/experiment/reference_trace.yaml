# @package _global_
defaults: [reference, _self_]
summary: The paged decode of the experiment reference, on the first requests of trace=FILE
backends: [sdpa, triton, flashinfer, flashinfer_preappended, flashinfer_cuda_cores, astrai]
trace: ???
batch: [8, 32, 64]
page_size: 1
hydra:
  sweeper:
    params:
      scenario: paged_decode
