# @package _global_
summary: All the timings across GPUs, on a node of eight
scenario: [links, allreduce, allreduce_rmsnorm, all_gather, reduce_scatter, all_to_all, broadcast,
  sendrecv, moe_all_to_all, ulysses, ring]
nproc: 8
dtype: bf16
# Each scenario takes those that serve it.
backends: [torch, gather_sum, scatter_gather, split, scatter_norm, triton, symm_one_shot,
  symm_two_shot, symm_multimem, sglang, sglang_split, aiter, flashinfer, trtllm_allreduce,
  deepep, deepep_low_latency, sdpa, sdpa_flash, flash3, flash4]
seq_len: [8192, 32768, 131072]
causal: [false, true]
skew: [0, 0.5]
