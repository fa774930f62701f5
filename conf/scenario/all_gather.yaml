summary: Every rank receives all ranks' shares
module: sweeper.scenarios.all_gather:SCENARIO
backends: [torch]
baseline: torch
dtype: fp16
nproc: 2
presets:
  full:
    - {size: 32KiB..64MiB}
  small:
    - {size: [1KiB, 256KiB]}
