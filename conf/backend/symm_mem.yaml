symm_one_shot:
  summary: torch's one-shot all-reduce over symmetric memory; no engine's setting
  prepare: {allreduce: sweeper.scenarios.backends.symm_mem:one_shot}
  device: gpu
  package: torch
symm_two_shot:
  summary: >-
    torch's two-shot all-reduce over symmetric memory: on few ranks, vLLM's
    VLLM_ALLREDUCE_USE_SYMM_MEM (on by default) and SGLang's --enable-torch-symm-mem
  prepare: {allreduce: sweeper.scenarios.backends.symm_mem:two_shot}
  device: gpu
  package: torch
symm_multimem:
  summary: >-
    torch's all-reduce in the NVLink switch: on many ranks, vLLM's VLLM_ALLREDUCE_USE_SYMM_MEM
    (on by default) and SGLang's --enable-torch-symm-mem
  prepare: {allreduce: sweeper.scenarios.backends.symm_mem:multimem}
  device: nvidia
  package: torch
