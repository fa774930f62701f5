summary: Every rank sends a different share to each rank
module: sweeper.scenarios.all_to_all:SCENARIO
backends: [torch]
baseline: torch
dtype: fp16
nproc: 2
presets:
  full:
    - {size: 32KiB..64MiB}
  small:
    - {size: [1KiB, 256KiB]}
