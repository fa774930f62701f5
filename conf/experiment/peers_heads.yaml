# @package _global_
defaults: [peers_prefill, _self_]
summary: Our dense prefill against every peer, on other heads, with head_dim 64 and 256 among them
only: ${hydra:runtime.choices.model}_tp${tp}
shapes:
  - {label: gpt_oss_120b_tp1, batch: 2, q_len: 4k}
  - {label: gemma2_9b_tp1, batch: 2, q_len: 4k}
  - {label: llama3_8b_tp1, batch: 64, q_len: 100}
  - {label: llama4_scout_tp1, batch: 1, q_len: 16k}
  - {label: minimax_h3_tp2, batch: 1, q_len: 20000, causal: false}
hydra:
  sweeper:
    params:
      model: gpt_oss_120b,gemma2_9b,llama3_8b,llama4_scout,minimax_h3
      tp: 1,2
