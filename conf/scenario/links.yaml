summary: The latency and bandwidth between each pair of ranks
module: sweeper.scenarios.links:SCENARIO
backends: [torch]
baseline: torch
dtype: fp16
nproc: 2
on_cpu: {preset: small}
presets:
  full:
    - {label: latency, size: 8}
    - {label: bandwidth, size: 64MiB}
  small:
    - {label: latency, size: 8}
    - {label: bandwidth, size: 1MiB}
