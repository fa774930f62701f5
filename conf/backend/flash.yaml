flash2:
  summary: FlashAttention 2. A fork of it is vLLM's FLASH_ATTN, the default, on Ampere, Ada and SM120
  prepare:
    dense_attention: sweeper.scenarios.backends.flash:dense
    paged_decode: sweeper.scenarios.backends.flash:paged_decode
    paged_prefill: sweeper.scenarios.backends.flash:paged_prefill
  options: {version: 2}
  accepts: [window, softcap, scale, kv_len, lse]
  device: gpu
  imports: flash_attn.flash_attn_interface
  package: flash-attn
  install: pip install --no-build-isolation flash-attn (2.8.3 does not build against torch 2.14, and overwrites the files of flash-attn-4)
flash3: &flash3
  summary: FlashAttention 3. Forks of it are the default on Hopper, as vLLM's FLASH_ATTN and FLASH_ATTN_MLA, and SGLang's fa3
  prepare:
    dense_attention: sweeper.scenarios.backends.flash:dense
    paged_decode: sweeper.scenarios.backends.flash:paged_decode
    paged_prefill: sweeper.scenarios.backends.flash:paged_prefill
    mla_decode: sweeper.scenarios.backends.flash:mla_decode
  options: {version: 3}
  accepts: [window, chunk, softcap, scale, kv_dtype, v_head_dim, kv_len, lse]
  device: nvidia
  imports: flash_attn_interface
  package: flash-attn-3
  install: pip install --no-build-isolation git+https://github.com/Dao-AILab/flash-attention#subdirectory=hopper
flash3_preappended:
  <<: *flash3
  summary: The attention call of flash3 alone, the new token having been appended beforehand
  prepare:
    paged_decode: sweeper.scenarios.backends.flash:preappended
    mla_decode: sweeper.scenarios.backends.flash:mla_preappended
  kind: bound
flash4:
  summary: FlashAttention 4. Forks of it are SGLang's fa4, and vLLM's FLASH_ATTN on SM100
  prepare:
    dense_attention: sweeper.scenarios.backends.flash:dense
    paged_decode: sweeper.scenarios.backends.flash:paged_decode
    paged_prefill: sweeper.scenarios.backends.flash:paged_prefill
  options: {version: 4}
  accepts: [window, chunk, softcap, sinks, scale, kv_dtype, v_head_dim, kv_len, lse]
  device: nvidia
  imports: flash_attn.cute
  package: flash-attn-4
  install: pip install --pre flash-attn-4
