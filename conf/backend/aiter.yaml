aiter:
  summary: AMD aiter's CustomAllreduce, alone or fused with add and norm
  prepare:
    allreduce: sweeper.scenarios.backends.aiter:allreduce
    allreduce_rmsnorm: sweeper.scenarios.backends.aiter:allreduce_rmsnorm
  device: amd
  imports: aiter.dist.device_communicators.custom_all_reduce  # `aiter` on PyPI is a stranger's
  package: amd-aiter
  install: git clone --recursive https://github.com/ROCm/aiter && cd aiter && python setup.py develop
