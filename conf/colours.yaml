# The colour of each backend in every report. Backends that never race each other may share one.
# A bound takes that of the backend whose name it starts with. Any other name is hashed to a colour.
# Most are from the palettes of Okabe and Ito and of Paul Tol, which suit colour-blind readers.
"#0072b2": [triton]
"#555555": [sdpa, torch, split]
"#d55e00": [flash3, sglang]
"#009e73": [flashinfer]
"#cc79a7": [xqa, symm_two_shot, sage]
"#e69f00": [flash4, flashmla, symm_multimem]
"#56b4e9": [sdpa_cudnn, cudnn_paged, scatter_gather, scatter_norm]
"#882255": [vllm_triton, flex, aiter, deepep]
"#999933": [flashinfer_fa2, trtllm_allreduce, deepep_low_latency]
"#117733": [flashinfer_fa3, symm_one_shot]
"#332288": [sdpa_flash, trtllm_gen, gather_sum]
"#44aa99": [flashinfer_batch, sdpa_efficient]
"#8c510a": [flash2, sglang_split]
"#aa4499": [astrai]
"#000000": [sdpa_math]
