sdpa:
  summary: Stock PyTorch doing the whole job, with its own choice of kernel. SGLang's torch_native is built on it
  prepare:
    dense_attention: sweeper.scenarios.backends.sdpa:dense
    paged_decode: sweeper.scenarios.backends.sdpa_paged:whole
    paged_prefill: sweeper.scenarios.backends.sdpa_paged:whole
    mla_decode: sweeper.scenarios.backends.sdpa_paged:whole
  accepts: [window, chunk, softcap, sinks, scale, kv_dtype, v_head_dim, kv_len, lse]
  package: torch
sdpa_pregathered:
  summary: SDPA over K and V that were gathered from the cache beforehand
  prepare:
    paged_decode: sweeper.scenarios.backends.sdpa_paged:pregathered
    paged_prefill: sweeper.scenarios.backends.sdpa_paged:pregathered
    mla_decode: sweeper.scenarios.backends.sdpa_paged:pregathered
  kind: bound
  accepts: [window, chunk, softcap, sinks, scale, kv_dtype, v_head_dim, kv_len]
  package: torch
sdpa_expanded:
  summary: SDPA over K and V that were repeated to all query heads beforehand
  prepare: {dense_attention: sweeper.scenarios.backends.sdpa:expanded}
  kind: bound
  accepts: [window, chunk, softcap, sinks, scale, kv_dtype, v_head_dim, kv_len]
  package: torch
sdpa_cudnn:
  summary: SDPA pinned to cuDNN
  prepare: {dense_attention: sweeper.scenarios.backends.sdpa:pinned}
  options: {kernel: cudnn}
  accepts: [window, chunk, scale, v_head_dim, kv_len, lse]
  device: nvidia
  package: torch
sdpa_flash:
  summary: SDPA pinned to its built-in FlashAttention
  prepare: {dense_attention: sweeper.scenarios.backends.sdpa:pinned}
  options: {kernel: flash}
  accepts: [window, chunk, scale, v_head_dim, kv_len, lse]
  package: torch
sdpa_efficient:
  summary: SDPA pinned to its memory-efficient kernel
  prepare: {dense_attention: sweeper.scenarios.backends.sdpa:pinned}
  options: {kernel: efficient}
  accepts: [window, chunk, scale, v_head_dim, kv_len, lse]
  device: gpu
  package: torch
sdpa_math:
  summary: SDPA pinned to plain matmuls and a softmax
  prepare: {dense_attention: sweeper.scenarios.backends.sdpa:pinned}
  options: {kernel: math}
  accepts: [window, chunk, scale, v_head_dim, kv_len]
  package: torch
