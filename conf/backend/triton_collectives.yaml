triton:
  summary: Our one-shot all-reduce over symmetric memory, alone or fused with add and norm
  prepare:
    allreduce: sweeper.scenarios.backends.triton_collectives:allreduce
    allreduce_rmsnorm: sweeper.scenarios.backends.triton_collectives:allreduce_rmsnorm
  device: gpu
  imports: triton
  package: triton
  install: pip install triton
