summary: One query token for each request, over contiguous K and V
module: sweeper.scenarios.decode:SCENARIO
baseline: sdpa
leaves_out:
  kv_lora_rank: "the latent cache that it is served from, as K and V are expanded here: scenario=mla_decode measures that"
on_gpu:
  l2: cold
  backends: [sdpa, sdpa_flash, triton, flashinfer, flash3]
on_cpu:
  backends: [sdpa, sdpa_flash, triton, flashinfer]
presets:
  full:
    - {batch: [1, 8], context: 4096}
    - {batch: 32, context: 2048}
    - {batch: 64, context: 1024}
  small:
    - {batch: [1, 4], context: 64}
