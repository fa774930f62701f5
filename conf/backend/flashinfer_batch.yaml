flashinfer_batch: &flashinfer_batch
  summary: FlashInfer's BatchAttention for mixed batches, append included. Neither vLLM nor SGLang uses it
  prepare:
    paged_decode: sweeper.scenarios.backends.flashinfer_batch:paged_decode
    paged_prefill: sweeper.scenarios.backends.flashinfer_batch:paged_prefill
  accepts: [softcap, scale, kv_dtype, v_head_dim]
  device: nvidia
  imports: flashinfer
  package: flashinfer-python
  install: pip install flashinfer-python
flashinfer_batch_preappended:
  <<: *flashinfer_batch
  summary: The attention call of flashinfer_batch alone, the new token having been appended beforehand
  prepare: {paged_decode: sweeper.scenarios.backends.flashinfer_batch:preappended}
  kind: bound
