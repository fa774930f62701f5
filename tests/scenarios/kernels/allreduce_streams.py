"""Race the barrier on one GPU: each rank is a stream that replays a graph of its own.

Nothing but the barrier holds the ranks together. Prints, as JSON, how many elements were wrong.
test_allreduce_gpu.py runs it in a process of its own, which can be ended if it hangs.
"""

import json

import torch

from sweeper.scenarios.kernels.allreduce import plan_allreduce
from sweeper.scenarios.kernels.allreduce_rmsnorm import plan_allreduce_rmsnorm
from sweeper.scenarios.kernels.symm_workspace import Workspace, size_of

PROGRAMS = 8  # few enough for eight ranks to be resident together
REPLAYS = 3000
# Grids of one program, of some and of all. Five calls, so that replays start on both buffers.
SHAPES = [(1, 16), (64, 4096), (3, 1000), (61, 4096), (9, 8192)]


def workspaces(ranks):
    size = size_of(1 << 20, ranks, PROGRAMS)
    memory = [torch.zeros(size, dtype=torch.uint8, device="cuda") for _ in range(ranks)]
    return [Workspace.over(memory, rank, PROGRAMS) for rank in range(ranks)]


def capture(steps, spaces):
    """Compiling and loading may wait for the GPU, so do them with every barrier held open."""
    graphs = [torch.cuda.CUDAGraph() for _ in steps]
    for step, graph, workspace in zip(steps, graphs, spaces, strict=True):
        workspace.flags[workspace.rank].fill_(2**62)
        step()
        with torch.cuda.graph(graph):
            step()
        graph.replay()
    for workspace in spaces:
        workspace.flags[workspace.rank].zero_()
        workspace.staging[workspace.rank].zero_()
        workspace.calls.zero_()
    return graphs


def replay(graphs, times):
    streams = [torch.cuda.Stream() for _ in graphs]
    torch.cuda.synchronize()
    for _ in range(times):
        for stream, graph in zip(streams, graphs, strict=True):
            with torch.cuda.stream(stream):
                graph.replay()
    torch.cuda.synchronize()


def racer(workspace, data, wrong, one_buffer):
    """A rank's step adds a new number to its data, makes the calls, and counts wrong sums."""
    rank, ranks = workspace.rank, len(data)
    x, total, shift = torch.empty_like(data[0]), data.sum(0), data.new_zeros(())
    calls = []
    for index, part in enumerate(x.split([rows * columns for rows, columns in SHAPES])):
        part = part.view(SHAPES[index])
        zeros = torch.zeros_like(part)
        if index % 2:
            calls.append(plan_allreduce_rmsnorm(part, zeros, zeros[0], 1e-6, workspace))
        else:
            calls.append(plan_allreduce(part, workspace))
        if one_buffer:
            calls[-1].launch.arguments["capacity"] = 0

    def step():
        torch.add(data[rank], shift.add_(1).remainder_(101), out=x)
        sums = []
        for index, call in enumerate(calls):
            if index == rank:
                torch.cuda._sleep(20_000)  # the others must wait for this one
            sums.append((call()[1] if index % 2 else call()).view(-1))
        wrong[rank].add_((torch.cat(sums) != total + ranks * shift).sum())

    return step


def wrong_sums(ranks, one_buffer=False):
    elements = sum(rows * columns for rows, columns in SHAPES)
    data = torch.randint(1, 100, (ranks, elements), device="cuda").half()
    wrong = torch.zeros(ranks, dtype=torch.int64, device="cuda")
    spaces = workspaces(ranks)
    steps = [racer(workspace, data, wrong, one_buffer) for workspace in spaces]
    graphs = capture(steps, spaces)
    wrong.zero_()
    replay(graphs, REPLAYS)
    assert all((workspace.calls == REPLAYS * len(SHAPES)).all() for workspace in spaces)
    return wrong.sum().item()


def wrong_bits(dtype):
    """Against a sum in fp32 in rank order. The odd length leaves three ranks' x unaligned."""
    x = torch.randn(4, 100_003, device="cuda").to(dtype)
    spaces = workspaces(4)
    calls = [plan_allreduce(x[workspace.rank], workspace) for workspace in spaces]
    replay(capture(calls, spaces), 1)
    return sum((call.out != sum(x.float()).to(dtype)).sum().item() for call in calls)


if __name__ == "__main__":
    counts = {f"{ranks} ranks": wrong_sums(ranks) for ranks in (2, 6, 8)}
    counts["one buffer"] = wrong_sums(8, one_buffer=True)
    for name in "float16", "bfloat16", "float32":
        counts[name] = wrong_bits(getattr(torch, name))
    print(json.dumps(counts))
