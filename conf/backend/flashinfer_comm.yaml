flashinfer:
  summary: >-
    FlashInfer's all-reduce, alone or fused with add and norm, with the kernels that it prefers:
    vLLM's VLLM_ALLREDUCE_USE_FLASHINFER and fuse_allreduce_rms, both on by default
  prepare: &prepare
    allreduce: sweeper.scenarios.backends.flashinfer_comm:allreduce
    allreduce_rmsnorm: sweeper.scenarios.backends.flashinfer_comm:allreduce_rmsnorm
  device: nvidia
  imports: flashinfer.comm
  package: flashinfer-python
  install: &install >-  # the pin makes pip fail where it would otherwise replace torch
    pip install flashinfer-python "torch==$(python -c 'import torch; print(torch.__version__)')"
trtllm_allreduce:
  summary: >-
    FlashInfer's TensorRT-LLM all-reduce kernels: SGLang's
    --flashinfer-allreduce-fusion-backend=trtllm, which is its choice on Hopper
  prepare: *prepare
  options: {backend: trtllm}
  device: nvidia
  imports: flashinfer.comm
  package: flashinfer-python
  install: *install
