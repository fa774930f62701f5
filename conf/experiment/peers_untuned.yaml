# @package _global_
defaults: [untuned, _self_]
summary: Our dense kernels against every peer, on models and shapes that they were not tuned for
backends: [sdpa, sdpa_cudnn, triton, flash3, flash4, flashinfer_fa2, flashinfer_fa3]
