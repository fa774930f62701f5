cudnn_paged: &cudnn_paged
  summary: cuDNN's paged decode, with torch's append. Neither vLLM nor SGLang has a setting for it
  prepare: {paged_decode: sweeper.scenarios.backends.cudnn_paged:paged_decode}
  accepts: [window, scale, v_head_dim]
  device: nvidia
  imports: cudnn
  package: nvidia-cudnn-frontend
  install: pip install nvidia-cudnn-frontend
cudnn_paged_preappended:
  <<: *cudnn_paged
  summary: The attention call of cudnn_paged alone, the new token having been appended beforehand
  prepare: {paged_decode: sweeper.scenarios.backends.cudnn_paged:preappended}
  kind: bound
