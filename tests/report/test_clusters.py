"""What a report says of links, machines and sequence parallelism."""

import pytest

SIZE = 2**26


def links(make, ranks, slow=lambda a, b: 1, nnodes=1, size=SIZE, quickest=0.99, **columns):
    """Links take 200 us within a node, and 1,400 between nodes, times `slow`."""
    each = ranks // nnodes

    def time(a, b):
        return (200 if a // each == b // each else 1400) * slow(min(a, b), max(a, b))

    times = [[None if a == b else time(a, b) for b in range(ranks)] for a in range(ranks)]
    columns |= {
        "link_us": times,
        "link_min_us": [[us and us * quickest for us in own] for own in times],
        "host_by_rank": [f"dgx-{rank // each}.example.org" for rank in range(ranks)],
        "pci_address_by_rank": [f"0000:{rank % each:02x}:00" for rank in range(ranks)],
        "gpu_uuid_by_rank": [f"GPU-{rank:04}" for rank in range(ranks)],
    }
    where = {"scenario": "links", "world_size": ranks, "nnodes": nnodes}
    return make.row("torch", 5000, {"size_bytes": size}, **where, **columns)


def test_a_slow_link_is_named_with_its_machines(make, command):
    said = command("report", make.save([links(make, 8, lambda *ends: 1 + (ends == (2, 5)))]))
    ends = "rank 2 (dgx-0.example.org, 0000:02:00) and rank 5 (dgx-0.example.org, 0000:05:00)"
    assert f"Slow link: between {ends}. 168 GB/s, against a usual 336 GB/s" in said.prose
    assert said.prose.count("Slow") == 1 and said.out.count("168!") == 2


@pytest.mark.parametrize("ranks", [3, 4, 8])
def test_a_rank_stands_for_its_links(make, command, ranks):
    said = command("report", make.save([links(make, ranks, lambda *ends: 1 + 3 * (1 in ends))]))
    assert "Slow rank: all links of rank 1 (dgx-0.example.org, 0000:01:00) are slow" in said.prose
    assert said.prose.count("Slow") == 1


def test_links_between_nodes_are_held_against_their_like(make, command):
    assert "No link is slower" in command("report", make.save([links(make, 16, nnodes=2)])).prose
    bad_card = links(make, 16, lambda a, b: 1 + (b == 11 and a < 8), nnodes=2)
    said = command("report", make.save([bad_card])).prose
    assert "all links of rank 11 (dgx-1.example.org, 0000:03:00) to other nodes are slow" in said
    assert said.count("Slow") == 1


def test_noise_a_shared_gpu_and_a_lone_link_give_no_verdict(make, command):
    def said(ranks, **columns):
        row = links(make, ranks, lambda *ends: 1 + 2 * (ends == (0, 1)), **columns)
        return command("report", make.save([row])).prose

    assert "Slow link" in said(4, size=8) and "600 us, against a usual 200 us" in said(4, size=8)
    assert "Slow" not in said(4, quickest=0.3)
    assert not any(text in said(4, shared_gpu=True) for text in ("Slow", "No link is"))
    assert "only one link" in said(2)


def test_each_row_gets_a_heat_map(make, command, tmp_path):
    run = make.save([links(make, 32, nnodes=4), links(make, 4, size=8)])
    page = command("report", run, "--format", "html").out
    assert "Bandwidth of each link" in page and "Latency of each link" in page
    assert page.count("data:image/svg") == 2


@pytest.mark.parametrize("form", ["table", "markdown", "html", "csv", "json"])
def test_a_report_can_leave_the_hosts_out(make, command, form):
    rerun = "python -m sweeper rdzv_endpoint=10.1.2.3:29400 'rdzv_endpoint=\"[::1]:5\"' size=8"
    failed = {"status": "error", "reason": "dgx-1 refused dgx-0.example.org", "rerun": rerun}
    good = links(make, 4, lambda *ends: 1 + (ends == (0, 3)), nnodes=2)
    run = make.save([good, links(make, 4, nnodes=2, size=8, **failed)])
    assert all(text in command("report", run, "--format", form).out for text in ("dgx-1", "GPU-0"))
    for words in ["report", run], ["compare", run, run]:
        text = command(*words, "--format", form, "--no-hosts").out
        assert not [one for one in ("dgx", "example", "GPU-0", "10.1.2.3", "::1") if one in text]
    assert "host2 refused host1" in command("report", run, "--format", form, "--no-hosts").prose


def test_ring_against_ulysses_by_their_best_exact_backends(make, command):
    def row(scenario, backend, length, time, **columns):
        shared = {"scenario": scenario, "world_size": 8, "token_lengths": [length // 8] * 8}
        return make.row(backend, time, {"seq_len": length}, **shared, **columns)

    stages = {"stages": ["attention", "transport"], "attention_us": 8000, "transport_us": 4000}
    rows = [
        row("ring", "sdpa", 8192, 3000),
        row("ring", "sage", 8192, 1000, kind="approximate"),
        row("ring", "flash3", 65536, 9000, transport_hidden_pct=75.0, **stages),
        row("ring", "sdpa", 65536, 15000),
        row("ring", "sdpa", 131072, 60000),
        row("ulysses", "sdpa", 8192, 2000),
        row("ulysses", "sdpa", 65536, 12000),
    ]
    said = command("report", make.save(rows))
    assert (
        "8192 3.00 sdpa 2.00 sdpa ulysses 1.50x 65536 9.00 flash3 12.0 sdpa ring 1.33x"
        in said.prose
    )
    assert "Of 2 shapes" in said.prose and "75% of the transport is hidden" in said.prose
    assert said.line("65536", "flash3") == ["8.00", "4.00", "9.00", "75%"]
