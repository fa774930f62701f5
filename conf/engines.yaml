# What each engine can be set to, and the backend that stands for that setting in each scenario.
# Read from the sources of vLLM 0.35.0 and SGLang 1.0.1. `gpus` are major compute capabilities, or
# amd. A setting is no choice for a model that has a parameter under `without`.
vLLM:
  - setting: --attention-backend FLASH_ATTN
    gpus: [9]
    backends: {paged_decode: flash3, paged_prefill: flash3}
  - setting: --attention-backend FLASH_ATTN
    gpus: [8, 12]
    backends: {paged_decode: flash2, paged_prefill: flash2}
  - setting: --attention-backend FLASH_ATTN
    gpus: [10]
    backends: {paged_decode: flash4, paged_prefill: flash4}
  - setting: --attention-backend FLASHINFER
    gpus: [8]
    without: [sinks]
    backends: {paged_decode: flashinfer_fa2, paged_prefill: flashinfer_fa2}
  - setting: --attention-backend FLASHINFER
    gpus: [9]
    backends: {paged_decode: xqa, paged_prefill: flashinfer_fa3}
  - setting: --attention-backend FLASHINFER
    gpus: [10]
    backends: {paged_decode: trtllm_gen}
  - setting: --attention-backend FLASHINFER
    gpus: [12]
    backends: {paged_decode: xqa, paged_prefill: flashinfer_fa2}
  - setting: --attention-backend TRITON_ATTN
    gpus: [8, 9, 10, 12, amd]
    backends: {paged_decode: vllm_triton, paged_prefill: vllm_triton}
  - setting: --attention-backend FLASH_ATTN_MLA
    gpus: [9]
    backends: {mla_decode: flash3}
  - setting: --attention-backend FLASHMLA
    gpus: [9]
    backends: {mla_decode: flashmla}
  - setting: --attention-config.mla_prefill_backend=FLASH_ATTN
    gpus: [9]
    backends: {prefill: flash3}
  - setting: the default
    gpus: [9, 10]
    backends: {allreduce_rmsnorm: flashinfer}
  - setting: VLLM_FLASHINFER_ALLREDUCE_BACKEND=trtllm
    gpus: [9, 10]
    backends: {allreduce_rmsnorm: trtllm_allreduce}
  - setting: VLLM_ROCM_USE_AITER=1
    gpus: [amd]
    backends: {allreduce_rmsnorm: aiter}
SGLang:
  - setting: --decode-attention-backend fa3
    gpus: [8, 9]
    backends: {paged_decode: flash3, mla_decode: flash3}
  - setting: --prefill-attention-backend fa3
    gpus: [8, 9]
    backends: {paged_prefill: flash3, prefill: flash3}
  - setting: --decode-attention-backend fa4
    gpus: [9, 10]
    backends: {paged_decode: flash4}
  - setting: --prefill-attention-backend fa4
    gpus: [9, 10]
    backends: {paged_prefill: flash4, prefill: flash4}
  - setting: --decode-attention-backend flashinfer
    gpus: [8, 9, 10, 12]
    without: [sinks]
    backends: {paged_decode: flashinfer_fa2}
  - setting: --prefill-attention-backend flashinfer SGLANG_FLASHINFER_USE_PAGED=1
    gpus: [8, 9, 10, 12]
    without: [sinks]
    backends: {paged_prefill: flashinfer_fa2}
  - setting: --decode-attention-backend flashinfer
    gpus: [9]
    backends: {mla_decode: flashinfer_fa3}
  - setting: --prefill-attention-backend flashinfer
    gpus: [9]
    backends: {prefill: flashinfer_fa3}
  - setting: --decode-attention-backend trtllm_mha
    gpus: [9, 12]
    backends: {paged_decode: xqa}
  - setting: --decode-attention-backend trtllm_mha
    gpus: [10]
    backends: {paged_decode: trtllm_gen}
  - setting: --decode-attention-backend flashmla
    gpus: [9]
    backends: {mla_decode: flashmla}
  - setting: the default
    gpus: [8, 9, 10, 12, amd]
    backends: {allreduce_rmsnorm: sglang_split}
  - setting: --disable-custom-all-reduce
    gpus: [8, 9, 10, 12, amd]
    backends: {allreduce_rmsnorm: split}
  - setting: --flashinfer-allreduce-fusion-backend=trtllm
    gpus: [9, 10]
    backends: {allreduce_rmsnorm: trtllm_allreduce}
  - setting: --flashinfer-allreduce-fusion-backend=mnnvl
    gpus: [9, 10]
    backends: {allreduce_rmsnorm: flashinfer}
  - setting: --enable-aiter-allreduce-fusion
    gpus: [amd]
    backends: {allreduce_rmsnorm: sglang}
