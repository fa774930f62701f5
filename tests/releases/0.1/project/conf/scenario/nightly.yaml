defaults: [paged_decode]        # start from a built-in scenario
model: [mine, qwen2_7b]         # model, tp and nproc may be lists
page_size: 16                   # a parameter here is the default of every shape
backends: [sdpa, triton]
shapes:
  - {batch: [1, 4], context: 256}
