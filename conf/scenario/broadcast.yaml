summary: Rank 0 sends its message to all ranks
module: sweeper.scenarios.broadcast:SCENARIO
backends: [torch]
baseline: torch
dtype: fp16
nproc: 2
presets:
  full:
    - {size: 32KiB..64MiB}
  small:
    - {size: [1KiB, 256KiB]}
