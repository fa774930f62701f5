# @package _global_
defaults:
  - override /scenario: allreduce_rmsnorm
summary: How well the fused all-reduce and norm streams, on one rank
backends: [split, triton]
nproc: 1
shapes:
  - {tokens: 16384}
