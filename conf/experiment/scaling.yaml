# @package _global_
summary: Scaling curves of paged decode, over context at a batch of 8 and over batch at 4k tokens
scenario: paged_decode
page_size: 16
spread: 0
on_cpu:
  preset: small
presets:
  full:
    - {batch: 8, context: 256..128k}
    - {batch: 1..256, context: 4k}
  small:
    - {batch: 2, context: 32..512}
    - {batch: 1..8, context: 64}
