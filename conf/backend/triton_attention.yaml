triton:
  summary: Our own Triton attention kernels
  prepare:
    dense_attention: sweeper.scenarios.backends.triton_attention:dense
    paged_decode: sweeper.scenarios.backends.triton_attention:paged_decode
    paged_prefill: sweeper.scenarios.backends.triton_attention:paged_prefill
    mla_decode: sweeper.scenarios.backends.triton_attention:mla_decode
  accepts: [window, chunk, softcap, sinks, scale, kv_dtype, v_head_dim, kv_len, lse]
  device: gpu
  imports: triton
  package: triton
  install: pip install triton
