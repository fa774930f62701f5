summary: A sum over all ranks, of which each receives one share
module: sweeper.scenarios.reduce_scatter:SCENARIO
backends: [torch]
baseline: torch
dtype: fp16
nproc: 2
presets:
  full:
    - {size: 32KiB..64MiB}
  small:
    - {size: [1KiB, 256KiB]}
