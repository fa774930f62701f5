defaults:
  - override /model: minimax_h3
summary: PyTorch's SDPA kernels on a video model's long attention, by layout and L2 state
module: sweeper.scenarios.prefill:SCENARIO
backends: [sdpa, sdpa_cudnn, sdpa_flash, sdpa_efficient]
baseline: sdpa
tp: 2
causal: false
on_cpu: {preset: small}
presets:
  full:
    - {q_len: [20000, 40000], layout: [fused_qkv, bhsd], mode: eager, l2: [warm, cold]}
    - {q_len: [20000, 40000], layout: [fused_qkv, bhsd], mode: graph, l2: warm}
  small:
    - {q_len: 64, layout: [fused_qkv, bhsd], mode: eager, l2: [warm, cold]}
