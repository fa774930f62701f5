flashinfer: &flashinfer
  summary: FlashInfer's batch wrappers, append included. They are vLLM's FLASHINFER wherever it takes neither XQA nor trtllm-gen
  prepare:
    dense_attention: sweeper.scenarios.backends.flashinfer_attention:dense
    paged_decode: sweeper.scenarios.backends.flashinfer_attention:paged_decode
    paged_prefill: sweeper.scenarios.backends.flashinfer_attention:paged_prefill
    mla_decode: sweeper.scenarios.backends.flashinfer_mla:mla_decode
  accepts: [window, softcap, sinks, scale, kv_dtype, v_head_dim, kv_len, lse]
  device: nvidia
  imports: flashinfer
  package: flashinfer-python
  install: pip install flashinfer-python
flashinfer_fa2:
  summary: flashinfer pinned to its fa2 kernels, which SGLang's flashinfer uses on a paged cache
  prepare: flashinfer
  options: {backend: fa2}
flashinfer_fa3:
  summary: flashinfer pinned to its fa3 kernels. On Hopper, the prefill of vLLM's FLASHINFER
  prepare: flashinfer
  options: {backend: fa3}
flashinfer_preappended:
  <<: *flashinfer
  summary: FlashInfer's attention call alone, the new token having been appended beforehand
  prepare:
    paged_decode: sweeper.scenarios.backends.flashinfer_attention:preappended
    mla_decode: sweeper.scenarios.backends.flashinfer_mla:preappended
  kind: bound
flashinfer_cuda_cores:
  <<: *flashinfer
  summary: flashinfer_preappended without tensor cores, as with SGLANG_FLASHINFER_USE_TENSOR_CORE=false
  prepare: {paged_decode: sweeper.scenarios.backends.flashinfer_attention:preappended}
  options: {tensor_cores: false}
  accepts: [window, softcap, scale, kv_dtype]
  kind: bound
