flashinfer:
  summary: FlashInfer's batch kernels, append included
  prepare:
    dense_attention: sweeper.scenarios.backends.flashinfer_attention:dense
    paged_decode: sweeper.scenarios.backends.flashinfer_attention:paged_decode
    paged_prefill: sweeper.scenarios.backends.flashinfer_attention:paged_prefill
  device: nvidia
  imports: flashinfer
  package: flashinfer-python
  install: pip install flashinfer-python
flashinfer_preappended:
  summary: FlashInfer's attention call alone, the new token having been appended beforehand
  prepare: {paged_decode: sweeper.scenarios.backends.flashinfer_attention:preappended}
  kind: bound
  device: nvidia
  imports: flashinfer
  package: flashinfer-python
  install: pip install flashinfer-python
flashinfer_cuda_cores:
  summary: flashinfer_preappended without tensor cores, which is quicker for some small head groups
  prepare: flashinfer_preappended
  options: {tensor_cores: false}
