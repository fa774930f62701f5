gather_sum:
  summary: all_gather, then a local sum; no engine's setting
  prepare: {allreduce: sweeper.scenarios.backends.portable:gather_sum}
  package: torch
scatter_gather:
  summary: reduce_scatter, then all_gather; no engine's setting
  prepare: {allreduce: sweeper.scenarios.backends.portable:scatter_gather}
  package: torch
scatter_norm:
  summary: reduce_scatter, add and norm of the own tokens, then all_gather; no engine's setting
  prepare: {allreduce_rmsnorm: sweeper.scenarios.backends.portable:scatter_norm}
  package: torch
