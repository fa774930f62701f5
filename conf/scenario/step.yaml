# Its parameters are those of paged_decode. Each shape is a decode step, from which the parts follow.
summary: A model's attention and all-reduces, summed over its layers. It is the command `step`
module: sweeper.scenarios.paged_decode:SCENARIO
layers: all
trace_samples: 5
prefill_chunk: 2048
timing: {in_model: true}
step_parts:
  decode: {scenario: paged_decode, defaults: {page_size: 16}}
  prefill: {scenario: paged_prefill, defaults: {page_size: 16}}
  latent_decode: {scenario: mla_decode}
  latent_prefill: {scenario: prefill}
  allreduce: {scenario: allreduce_rmsnorm}
# Of attention. The all-reduces take their own scenario's list.
on_gpu:
  l2: cold
  backends: [triton, flash2, flash3, flash4, flashinfer_fa2, flashinfer_fa3, xqa, trtllm_gen,
    cudnn_paged, sdpa_cudnn, vllm_triton, flashmla]
on_cpu:
  preset: small
  backends: [sdpa]
presets:
  full:
    - {batch: [1, 8, 64], context: 4096}
  small:
    - {batch: [1, 4], context: 64}
