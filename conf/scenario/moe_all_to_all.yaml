defaults: [{override /model: deepseek_v3}]
summary: Dispatch tokens to their experts' ranks, and combine the results
module: sweeper.scenarios.moe_all_to_all:SCENARIO
baseline: torch
mode: eager
nproc: 2
on_gpu: {backends: [torch, deepep, deepep_low_latency]}
on_cpu: {preset: small, backends: [torch]}
presets:
  full:
    - {label: prefill, tokens: 4096}
    - {label: decode, tokens: [16, 128]}
  small:
    - {label: prefill, tokens: 32}
    - {label: decode, tokens: 1}
