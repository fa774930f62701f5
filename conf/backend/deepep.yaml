deepep: &deepep
  summary: DeepEP's normal mode, for training and prefill
  prepare: {moe_all_to_all: sweeper.scenarios.backends.deepep:normal}
  device: nvidia
  imports: deep_ep
  package: deep_ep
  install: pip install --no-build-isolation git+https://github.com/deepseek-ai/DeepEP (it needs NVSHMEM)
deepep_low_latency:
  <<: *deepep
  summary: DeepEP's low-latency mode, for decode
  prepare: {moe_all_to_all: sweeper.scenarios.backends.deepep:low_latency}
