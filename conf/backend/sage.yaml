sage:
  summary: SageAttention 2, which quantises q and K to int8, and on newer GPUs V to fp8
  prepare: {dense_attention: sweeper.scenarios.backends.sage:dense}
  kind: approximate
  tolerance: 0.15
  accepts: [scale, kv_len, lse]
  device: nvidia
  imports: sageattention.quant  # which version 1 lacks
  package: sageattention
  install: pip install --no-build-isolation git+https://github.com/thu-ml/SageAttention
