defaults: [{override /model: minimax_h3}]
summary: Sequence-parallel attention, with K and V passed round a ring
module: sweeper.scenarios.ring:SCENARIO
on_gpu: {backends: [sdpa, triton, flash3, flash4]}
baseline: sdpa
nproc: 2
on_cpu: {preset: small, dtype: fp32, backends: [sdpa]}
presets:
  full:
    - {seq_len: 20000}
  small:
    - {seq_len: 131}
