# @package _global_
summary: Our attention kernels against SDPA, FlashInfer and AstrAI, at page sizes 1 and 16
backends: [sdpa, sdpa_cudnn, triton, flashinfer, flashinfer_preappended, flashinfer_cuda_cores, astrai]
page_size: [1, 16]
hydra:
  sweeper:
    params:
      scenario: decode,prefill,paged_decode,paged_prefill
      model: llama3_8b,llama3_70b,qwen2_7b
