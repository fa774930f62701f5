astrai:
  summary: AstrAI's CUDA kernels (bf16)
  prepare:
    dense_attention: sweeper.scenarios.backends.astrai:dense
    paged_decode: sweeper.scenarios.backends.astrai:paged_decode
    paged_prefill: sweeper.scenarios.backends.astrai:paged_prefill
  accepts: [scale, kv_len]
  device: nvidia
  imports: astrai.extension
  package: astrai
  install: it needs Python 3.12 and would replace any torch but 2.11.0, so in an environment with those, run CSRC_KERNELS=true pip install --no-build-isolation git+https://github.com/ViperEkura/AstrAI@75304d0
