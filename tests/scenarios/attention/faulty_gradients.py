"""Backends for `backward`: attention whose backward pass is written out, with a fault if asked."""

import torch

from sweeper import Run


class Attention(torch.autograd.Function):
    """In fp32, on [B,H,S,D]."""

    @staticmethod
    def forward(ctx, q, k, v, problem, fault):
        group = q.shape[1] // k.shape[1]
        k, v = (x.repeat_interleave(group, 1) for x in (k, v))
        scores = problem.capped(q @ k.mT * problem.scale)
        positions = torch.arange(k.shape[2], device=q.device)
        hidden = problem.hides(positions, positions[-q.shape[2] :, None]) & problem.causal
        lse = scores.masked_fill(hidden, -torch.inf).logsumexp(-1, keepdim=True)
        ctx.saved = q, k, v, scores, hidden, lse
        ctx.problem, ctx.fault, ctx.group, ctx.stored = problem, fault, group, None
        return (scores - lse).exp().masked_fill(hidden, 0) @ v

    @staticmethod
    def backward(ctx, d_out):
        (q, k, v, scores, hidden, lse), fault, p = ctx.saved, ctx.fault, ctx.problem
        if fault == "raises":
            raise RuntimeError("an illegal instruction")
        if fault == "stored" and ctx.stored:
            return ctx.stored
        if fault == "lse_clamped":
            lse = lse.clamp(-80, 80)
        weights = (scores - lse).exp().masked_fill(hidden, 0)
        d_weights = d_out @ v.mT
        delta = (weights * d_weights).sum(-1, keepdim=True) * (fault != "no_delta")
        d_scores = weights * (d_weights - delta) * p.scale
        if p.softcap and fault != "no_cap":
            d_scores *= 1 - (scores / p.softcap) ** 2
        for_q, for_k = d_scores.clone(), d_scores.clone()
        if fault == "dq_loses_a_key":
            for_q[..., k.shape[2] // 2] = 0
        if fault == "dq_loses_a_block":
            for_q[..., -16:, 32:48] = 0
        if fault == "dk_loses_a_query":
            for_k[..., -2, :] = 0
        dk, dv = (x.unflatten(1, (-1, ctx.group)) for x in (for_k.mT @ q, weights.mT @ d_out))
        dv = dv[:, :, 0] if fault == "dv_of_one_head" else dv.sum(2)
        ctx.stored = for_q @ k, dk.sum(2), dv, None, None
        if fault == "destroys_lse":
            lse.zero_()
        return ctx.stored


def written_out(problem, fault=None):
    def run():
        q, k, v = (x.transpose(1, 2).float() for x in (problem.q, problem.k, problem.v))
        k = k.detach() if fault == "k_detached" else k
        return Attention.apply(q, k, v, problem, fault).transpose(1, 2).to(problem.q.dtype)

    return run


def compiled(problem):
    q, k, v = (x.transpose(1, 2) for x in (problem.q, problem.k, problem.v))
    attend = torch.compile(torch.nn.functional.scaled_dot_product_attention, backend="aot_eager")
    return lambda: attend(q, k, v, is_causal=True, enable_gqa=True).transpose(1, 2)


def without_grad(problem):
    return torch.no_grad()(written_out(problem))


def into_a_buffer(problem):
    out = torch.empty_like(problem.q)
    return lambda: torch.add(written_out(problem)(), 0, out=out)


def checked_apart(problem):
    return Run(lambda: problem.q, checked=written_out(problem))
