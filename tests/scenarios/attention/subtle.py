"""Dense backends whose faults random inputs hide, and an honest one with 16-bit scores."""

import torch


def attention(p, softmax=lambda scores: scores.softmax(-1), lost=slice(0), scores_in=torch.float32):
    def run():
        q, k, v = (x.transpose(1, 2).to(scores_in) for x in (p.q, p.k, p.v))
        k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], dim=1) for x in (k, v))
        scores = q @ k.mT * q.shape[-1] ** -0.5
        scores[..., lost] = -torch.inf
        if p.causal:
            hidden = torch.ones(scores.shape[2:], dtype=torch.bool, device=q.device)
            scores.masked_fill_(hidden.triu(k.shape[2] - q.shape[2] + 1), -torch.inf)
        return (softmax(scores) @ v).transpose(1, 2).to(p.q.dtype)

    return run


def _normalised(weights):
    return weights / weights.sum(-1, keepdim=True)


def _spoiled(p, index):
    def run():
        out = attention(p)()
        out[index] = 0
        return out

    return run


def honest_in_16_bits(p):
    return attention(p, scores_in=p.q.dtype)


def skips_a_middle_key(p):
    middle = p.k.shape[1] // 2
    return attention(p, lost=slice(middle, middle + 1))


def has_no_maximum(p):
    return attention(p, lambda scores: _normalised(scores.exp()))


def starts_its_maximum_at_zero(p):
    return attention(p, lambda s: _normalised((s - s.amax(-1, keepdim=True).clamp(min=0)).exp()))


def keeps_the_first_tiles_maximum(p):
    return attention(p, lambda s: _normalised((s - s[..., :64].amax(-1, keepdim=True)).exp()))


def leaves_a_row_zero(p):
    return _spoiled(p, (0, p.q.shape[1] // 3))


def stops_at_token_64(p):
    return _spoiled(p, (slice(None), slice(64, None)))


def forgets_head_1(p):
    return _spoiled(p, (..., 1, slice(None)))


def repeats_a_query(p):
    """One row is computed from its neighbour's q."""

    def run():
        q, token = p.q.clone(), p.q.shape[1] // 3
        q[0, token] = q[0, token - 1]
        return attention(type(p)(q, p.k, p.v, p.causal))()

    return run
