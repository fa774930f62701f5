triton:
  summary: Our own Triton attention kernels
  prepare:
    dense_attention: sweeper.scenarios.backends.triton_attention:dense
    paged_decode: sweeper.scenarios.backends.triton_attention:paged_decode
    paged_prefill: sweeper.scenarios.backends.triton_attention:paged_prefill
  device: gpu
  imports: triton
  package: triton
  install: pip install triton
