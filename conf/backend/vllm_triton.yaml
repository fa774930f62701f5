vllm_triton: &vllm_triton
  summary: vLLM's Triton unified attention, append included. It is vLLM's TRITON_ATTN
  prepare:
    paged_decode: sweeper.scenarios.backends.vllm_triton:paged_decode
    paged_prefill: sweeper.scenarios.backends.vllm_triton:paged_prefill
  accepts: [window, chunk, softcap, sinks, scale, kv_dtype]
  device: gpu
  imports: vllm.v1.attention.ops.triton_unified_attention
  package: vllm
  install: vllm would replace your torch with its own, so install sweeper in an environment that has vllm
vllm_triton_preappended:
  <<: *vllm_triton
  summary: The attention call of vllm_triton alone, the new token having been appended beforehand
  prepare: {paged_decode: sweeper.scenarios.backends.vllm_triton:preappended}
  kind: bound
