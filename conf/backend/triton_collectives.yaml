triton:
  summary: Our one-shot all-reduce over symmetric memory, alone or fused with add and norm; no engine's setting
  prepare:
    allreduce: sweeper.scenarios.backends.triton_collectives:allreduce
    allreduce_rmsnorm: sweeper.scenarios.backends.triton_collectives:allreduce_rmsnorm
  device: gpu
  imports: triton
  package: triton
  install: pip install triton
