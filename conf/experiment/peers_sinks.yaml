# @package _global_
defaults:
  - override /scenario: paged_decode
  - override /model: gpt_oss_120b
summary: The peers' attention calls alone, decoding with sinks, with and without a window of 128
backends: [triton, xqa_preappended, flashinfer_preappended, vllm_triton_preappended]
baseline: triton
layers: all
tp: [1, 8]
page_size: 16
# 1 x 4k, 8 x 4k, 32 x 2k and 64 x 8k, with the longest request first. FlashInfer's MLA gives out
# work in this order, and balances the last batch badly in the order of `spread`.
shapes:
  - kv_lens: [4096]
  - kv_lens: [4096, 3803, 3510, 3218, 2925, 2633, 2340, 2048]
  - kv_lens: [2048, 2014, 1981, 1948, 1915, 1882, 1849, 1816, 1783, 1750, 1717, 1684, 1651, 1618,
      1585, 1552, 1519, 1486, 1453, 1420, 1387, 1354, 1321, 1288, 1255, 1222, 1189, 1156, 1123,
      1090, 1057, 1024]
  - kv_lens: [8192, 8126, 8061, 7996, 7931, 7866, 7801, 7736, 7671, 7606, 7541, 7476, 7411, 7346,
      7281, 7216, 7151, 7086, 7021, 6956, 6891, 6826, 6761, 6696, 6631, 6566, 6501, 6436, 6371,
      6306, 6241, 6176, 6111, 6046, 5981, 5916, 5851, 5786, 5721, 5656, 5591, 5526, 5461, 5396,
      5331, 5266, 5201, 5136, 5071, 5006, 4941, 4876, 4811, 4746, 4681, 4616, 4551, 4486, 4421,
      4356, 4291, 4226, 4161, 4096]
