summary: One decoding step of a ragged batch over a paged KV cache, append included
module: sweeper.scenarios.paged_decode:SCENARIO
baseline: sdpa
leaves_out:
  kv_lora_rank: "the latent cache that it is served from, as K and V are expanded here: scenario=mla_decode measures that"
on_gpu:
  l2: cold
  backends: [sdpa, sdpa_pregathered, triton, flashinfer, flashinfer_preappended, flash3, xqa, trtllm_gen]
on_cpu:
  backends: [sdpa, sdpa_pregathered, triton, flashinfer, flashinfer_preappended]
presets:
  full:
    - {batch: [1, 8], context: 4096}
    - {batch: 32, context: 2048}
    - {batch: 64, context: 1024}
  small:
    - {batch: [1, 4], context: 64}
