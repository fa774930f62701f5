summary: Every rank sends its message to the next, round a ring
module: sweeper.scenarios.sendrecv:SCENARIO
backends: [torch]
baseline: torch
dtype: fp16
nproc: 2
presets:
  full:
    - {size: 32KiB..64MiB}
  small:
    - {size: [1KiB, 256KiB]}
