"""Paged-decode backends with one fault each, and two honest ones."""

import torch


def append(p):
    for b, length in enumerate(p.kv_lens.tolist()):
        page, offset = divmod(length - 1, p.k_cache.shape[1])
        p.k_cache[p.page_table[b, page], offset] = p.new_k[b]
        p.v_cache[p.page_table[b, page], offset] = p.new_v[b]


def gather(p, table=None):
    table = p.page_table if table is None else table
    return [
        [cache[pages].flatten(0, 1)[:length] for cache in (p.k_cache, p.v_cache)]
        for pages, length in zip(table, p.kv_lens.tolist(), strict=True)
    ]


def attend(p, gathered, keep=slice(None), kv_head=None, scores_in=torch.float32):
    heads, kv_heads = p.q.shape[1], p.k_cache.shape[2]
    kv_head = torch.arange(heads) // (heads // kv_heads) if kv_head is None else kv_head
    out = torch.empty_like(p.q)
    for b, (k, v) in enumerate(gathered):
        for head, source in enumerate(kv_head.tolist()):
            scores = (k[keep, source].float() @ p.q[b, head].float()).to(scores_in)
            weights = (scores * k.shape[-1] ** -0.5).softmax(-1)
            out[b, head] = weights.float() @ v[keep, source].float()
    return out


def honest(p, table=None, **quirks):
    def run():
        append(p)
        return attend(p, gather(p, table), **quirks)

    return run


def honest_with_bf16_scores(p):
    return honest(p, scores_in=torch.bfloat16)


def zeros(p):
    def run():
        append(p)
        return torch.zeros_like(p.q)

    return run


def drops_the_last_key(p):
    return honest(p, keep=slice(-1))


def drops_the_first_key(p):
    return honest(p, keep=slice(1, None))


def skips_a_middle_page(p):
    keys = torch.arange(int(p.kv_lens[0]))
    return honest(p, keep=keys[keys // 16 != len(keys) // 32])


def ignores_the_page_table(p):
    in_order = torch.arange(p.page_table.numel()).view_as(p.page_table)
    return honest(p, table=(1 + in_order) % len(p.k_cache))


def maps_heads_by_remainder(p):
    return honest(p, kv_head=torch.arange(p.q.shape[1]) % p.k_cache.shape[2])


def skips_the_append(p):
    return lambda: attend(p, gather(p))


def attends_rightly_but_stores_nothing(p):
    def run():
        gathered = gather(p)
        for b, (k, v) in enumerate(gathered):
            k[-1], v[-1] = p.new_k[b], p.new_v[b]
        return attend(p, gathered)

    return run


def tramples_an_unused_slot(p):
    def run():
        p.v_cache[0, 0, 0, 0] = 0
        return honest(p)()

    return run


def stores_its_first_answer(p):
    answers = []

    def run():
        append(p)
        if not answers:
            answers.append(attend(p, gather(p)))
        return answers[0]

    return run


def gathers_in_prepare(p):
    append(p)
    gathered = gather(p)

    def run():
        append(p)
        return attend(p, gathered)

    return run


def appends_in_prepare(p):
    append(p)
    return skips_the_append(p)


def right_on_rank_0_only(p):
    return honest(p) if torch.distributed.get_rank() == 0 else drops_the_last_key(p)
