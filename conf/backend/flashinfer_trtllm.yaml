xqa: &xqa
  summary: XQA, append included. On Hopper and SM120, the decode of vLLM's FLASHINFER and SGLang's trtllm_mha
  prepare: {paged_decode: sweeper.scenarios.backends.flashinfer_trtllm:paged_decode}
  options: {kernel: xqa}
  accepts: [window, sinks, scale, kv_dtype]
  device: nvidia
  imports: flashinfer
  package: flashinfer-python
  install: pip install flashinfer-python
xqa_preappended:
  <<: *xqa
  summary: The attention call of xqa alone, the new token having been appended beforehand
  prepare: {paged_decode: sweeper.scenarios.backends.flashinfer_trtllm:preappended}
  kind: bound
trtllm_gen: &trtllm_gen
  summary: trtllm-gen, append included. On SM100, the default decode of vLLM (FLASHINFER) and SGLang (trtllm_mha)
  prepare: {paged_decode: sweeper.scenarios.backends.flashinfer_trtllm:paged_decode}
  options: {kernel: trtllm-gen}
  accepts: [window, sinks, scale, kv_dtype]
  device: nvidia
  imports: flashinfer
  package: flashinfer-python
  install: pip install flashinfer-python
trtllm_gen_preappended:
  <<: *trtllm_gen
  summary: The attention call of trtllm_gen alone, the new token having been appended beforehand
  prepare: {paged_decode: sweeper.scenarios.backends.flashinfer_trtllm:preappended}
  kind: bound
