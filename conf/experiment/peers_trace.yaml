# @package _global_
defaults: [peers, _self_]
summary: The peers' paged decode, on the first requests of trace=FILE
trace: ???
batch: [8, 32, 64]
hydra:
  sweeper:
    params:
      scenario: paged_decode
