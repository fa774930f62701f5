# @package _global_
defaults: [peers, _self_]
summary: The same peers decoding one long request or many short ones, on a whole model and on an eighth
shapes:
  - {label: single, batch: 1, context: 4k}
  - {label: long, batch: 1, context: 128k}
  - {label: uneven, batch: 24, context: 1500}
  - {label: busy, batch: 32, context: 2k}
  - {label: many, batch: 200, context: 900}
hydra:
  sweeper:
    params:
      scenario: decode,paged_decode
      model: llama3_70b,gpt_oss_120b
      tp: 1,8
