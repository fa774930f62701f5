sol_attn:
  summary: Sol-Attn's sparse, non-causal self-attention
  prepare: {dense_attention: sweeper.scenarios.backends.sol_attn:dense}
  kind: approximate
  exact_options: {exact: true}
  accepts: [scale]
  device: nvidia
  imports: sol_attn
  package: sol-attn
  install: pip install git+https://github.com/NVlabs/Sana.git@sol-engine#subdirectory=techniques/sparse_backends
