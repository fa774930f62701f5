sglang:
  summary: >-
    SGLang's own all-reduce, its default on NVIDIA; with the norm, its
    --enable-aiter-allreduce-fusion (ROCm only)
  prepare:
    allreduce: sweeper.scenarios.backends.sglang:allreduce
    allreduce_rmsnorm: sweeper.scenarios.backends.sglang:allreduce_rmsnorm
  device: gpu
  imports: sglang.srt.distributed
  package: sglang
  install: it would replace your torch with its own, so pip install sglang in a new environment
sglang_split:
  summary: SGLang's tensor-parallel all-reduce with no fusion enabled, then torch's add and rms_norm
  prepare: {allreduce_rmsnorm: sweeper.scenarios.backends.sglang:split}
  device: gpu
  imports: sglang.srt.distributed
  package: sglang
  install: it would replace your torch with its own, so pip install sglang in a new environment
