import torch

import sweeper


def prepare(problem, upcast=False):  # not timed: plan, compile, allocate
    if problem.q.shape[1] > 1:
        raise sweeper.Unsupported("decode only")
    batch, _, kv_heads, dim = problem.k.shape
    dtype = torch.float32 if upcast else problem.q.dtype

    def run():  # timed: reads the problem's values afresh on every call
        q = problem.q.view(batch, kv_heads, -1, dim).to(dtype)
        k, v = (x.transpose(1, 2).to(dtype) for x in (problem.k, problem.v))
        out = (q @ k.mT / dim**0.5).softmax(-1) @ v
        return out.reshape(problem.q.shape).to(problem.q.dtype)

    return run
