flex:
  summary: PyTorch's flex_attention, compiled. vLLM's FLEX_ATTENTION and SGLang's flex_attention are built on it
  prepare: {dense_attention: sweeper.scenarios.backends.flex:dense}
  accepts: [window, chunk, softcap, sinks, scale, v_head_dim, kv_len, lse]
  device: gpu
  imports: triton
  package: torch
  install: pip install triton
