_target_: hydra_plugins.sweeper.PlanSweeper
params: null  # sweeps, as `batch: 1,8`
multirun: false  # whether -m was typed, which chooses hydra.sweep.dir over hydra.run.dir
delete: []  # the command line's ~key words, which apply to each scenario that has the key
