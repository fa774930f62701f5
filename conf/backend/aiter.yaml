aiter:
  summary: >-
    AMD aiter's CustomAllreduce, alone or fused with add and norm: SGLang's default all-reduce on
    ROCm, and vLLM's with VLLM_ROCM_USE_AITER=1
  prepare:
    allreduce: sweeper.scenarios.backends.aiter:allreduce
    allreduce_rmsnorm: sweeper.scenarios.backends.aiter:allreduce_rmsnorm
  device: amd
  imports: aiter.dist.device_communicators.custom_all_reduce  # `aiter` on PyPI is a stranger's
  package: amd-aiter
  install: >-  # without that variable, it replaces the Triton that torch came with
    git clone --recursive https://github.com/ROCm/aiter && cd aiter &&
    AITER_USE_SYSTEM_TRITON=1 python setup.py develop
