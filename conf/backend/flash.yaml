flash2:
  summary: FlashAttention 2. A fork of it is vLLM's FLASH_ATTN, the default, on Ampere, Ada and SM120
  prepare:
    dense_attention: sweeper.scenarios.backends.flash:dense
    paged_decode: sweeper.scenarios.backends.flash:paged_decode
    paged_prefill: sweeper.scenarios.backends.flash:paged_prefill
  options: {version: 2}
  device: gpu
  imports: flash_attn.flash_attn_interface
  package: flash-attn
  install: pip install --no-build-isolation flash-attn (2.8.3 does not build against torch 2.14, and overwrites the files of flash-attn-4)
flash3:
  summary: FlashAttention 3. Forks of it are the default on Hopper, as vLLM's FLASH_ATTN and SGLang's fa3
  prepare:
    dense_attention: sweeper.scenarios.backends.flash:dense
    paged_decode: sweeper.scenarios.backends.flash:paged_decode
    paged_prefill: sweeper.scenarios.backends.flash:paged_prefill
  options: {version: 3}
  device: nvidia
  imports: flash_attn_interface
  package: flash-attn-3
  install: pip install --no-build-isolation git+https://github.com/Dao-AILab/flash-attention#subdirectory=hopper
flash3_preappended:
  summary: The attention call of flash3 alone, the new token having been appended beforehand
  prepare: {paged_decode: sweeper.scenarios.backends.flash:preappended}
  options: {version: 3}
  kind: bound
  device: nvidia
  imports: flash_attn_interface
  package: flash-attn-3
  install: pip install --no-build-isolation git+https://github.com/Dao-AILab/flash-attention#subdirectory=hopper
flash4:
  summary: FlashAttention 4. Forks of it are SGLang's fa4, and vLLM's FLASH_ATTN on SM100
  prepare:
    dense_attention: sweeper.scenarios.backends.flash:dense
    paged_decode: sweeper.scenarios.backends.flash:paged_decode
    paged_prefill: sweeper.scenarios.backends.flash:paged_prefill
  options: {version: 4}
  device: nvidia
  imports: flash_attn.cute
  package: flash-attn-4
  install: pip install --pre flash-attn-4
