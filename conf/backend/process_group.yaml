torch:
  summary: The process group's own collective (NCCL, RCCL or gloo), as with SGLang's --disable-custom-all-reduce
  prepare:
    allreduce: sweeper.scenarios.backends.process_group:allreduce
    all_gather: sweeper.scenarios.backends.process_group:all_gather
    reduce_scatter: sweeper.scenarios.backends.process_group:reduce_scatter
    all_to_all: sweeper.scenarios.backends.process_group:all_to_all
    broadcast: sweeper.scenarios.backends.process_group:broadcast
    sendrecv: sweeper.scenarios.backends.process_group:sendrecv
    links: sweeper.scenarios.backends.process_group:exchange
    moe_all_to_all: sweeper.scenarios.backends.process_group:moe_all_to_all
  package: torch
split:
  summary: torch's all_reduce, then add, then rms_norm, as with SGLang's --disable-custom-all-reduce and no fusion
  prepare: {allreduce_rmsnorm: sweeper.scenarios.backends.process_group:split}
  package: torch
