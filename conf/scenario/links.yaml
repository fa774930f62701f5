summary: The latency and bandwidth between each pair of ranks
module: sweeper.scenarios.links:SCENARIO
backends: [torch]
baseline: torch
dtype: fp16
nproc: 2
on_cpu: {preset: small}
presets:
  full:
    - {size: [8, 64MiB]}
  small:
    - {size: [8, 1MiB]}
