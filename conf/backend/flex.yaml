flex:
  summary: PyTorch's flex_attention, compiled
  prepare: {dense_attention: sweeper.scenarios.backends.flex:dense}
  device: gpu
  imports: triton
  package: torch
  install: pip install triton
