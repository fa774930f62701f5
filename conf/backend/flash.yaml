flash2:
  summary: FlashAttention 2
  prepare:
    dense_attention: sweeper.scenarios.backends.flash:dense
    paged_decode: sweeper.scenarios.backends.flash:paged_decode
    paged_prefill: sweeper.scenarios.backends.flash:paged_prefill
  options: {version: 2}
  device: gpu
  imports: flash_attn.flash_attn_interface
  package: flash-attn
  install: pip install --no-build-isolation flash-attn
flash3:
  summary: FlashAttention 3
  prepare:
    dense_attention: sweeper.scenarios.backends.flash:dense
    paged_decode: sweeper.scenarios.backends.flash:paged_decode
    paged_prefill: sweeper.scenarios.backends.flash:paged_prefill
  options: {version: 3}
  device: nvidia
  imports: flash_attn_interface
  package: flash-attn-3
  install: pip install --no-build-isolation git+https://github.com/Dao-AILab/flash-attention#subdirectory=hopper
flash4:
  summary: FlashAttention 4
  prepare:
    dense_attention: sweeper.scenarios.backends.flash:dense
    paged_decode: sweeper.scenarios.backends.flash:paged_decode
    paged_prefill: sweeper.scenarios.backends.flash:paged_prefill
  options: {version: 4}
  device: nvidia
  imports: flash_attn.cute
  package: flash-attn-4
  install: pip install --pre flash-attn-4
