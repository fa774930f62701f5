sglang:
  summary: SGLang's CustomAllreduce, and its fused all-reduce and norm (ROCm only)
  prepare:
    allreduce: sweeper.scenarios.backends.sglang:allreduce
    allreduce_rmsnorm: sweeper.scenarios.backends.sglang:allreduce_rmsnorm
  device: gpu
  imports: sglang.srt.distributed
  package: sglang
  install: pip install sglang
sglang_split:
  summary: SGLang's tensor-parallel all-reduce, then torch's add and rms_norm
  prepare: {allreduce_rmsnorm: sweeper.scenarios.backends.sglang:split}
  device: gpu
  imports: sglang.srt.distributed
  package: sglang
  install: pip install sglang
