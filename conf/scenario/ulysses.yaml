defaults: [{override /model: minimax_h3}]
summary: Sequence-parallel attention between two ragged all-to-alls
module: sweeper.scenarios.ulysses:SCENARIO
on_gpu: {backends: [sdpa, flash3, flash4, sol_attn]}
baseline: sdpa
nproc: 2
on_cpu: {preset: small, dtype: fp32, backends: [sdpa]}
presets:
  full:
    - {seq_len: 20000}
  small:
    - {seq_len: 131}
