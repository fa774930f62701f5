flashmla: &flashmla
  summary: DeepSeek's FlashMLA, append included. Forks of it are vLLM's FLASHMLA and SGLang's flashmla
  prepare: {mla_decode: sweeper.scenarios.backends.flashmla:mla_decode}
  device: nvidia
  imports: flash_mla
  package: flash_mla
  install: pip install --no-build-isolation git+https://github.com/deepseek-ai/FlashMLA
flashmla_preappended:
  <<: *flashmla
  summary: The attention call of flashmla alone, the new tokens having been appended beforehand
  prepare: {mla_decode: sweeper.scenarios.backends.flashmla:preappended}
  kind: bound
