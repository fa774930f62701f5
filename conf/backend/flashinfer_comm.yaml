flashinfer:
  summary: FlashInfer's fused all-reduce, add and norm (its TensorRT-LLM kernels)
  prepare: {allreduce_rmsnorm: sweeper.scenarios.backends.flashinfer_comm:allreduce_rmsnorm}
  device: nvidia
  imports: flashinfer.comm
  package: flashinfer-python
  install: pip install flashinfer-python
