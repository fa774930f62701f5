# @package _global_
# Hydra reads this file whatever the primary config is, so one given by --config-name gets it too.
defaults:
  - override /hydra/sweeper: plan
  - override /hydra/launcher: torchrun
  - override /hydra/hydra_logging: none
  - _self_

hydra:
  job: {name: sweeper}
  # Unless one of these or `out` is set, a run gets a new folder under outputs/.
  run: {dir: outputs}
  sweep: {dir: outputs}
