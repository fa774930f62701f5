"""How the ranks' kernels hand each other their messages: stage, meet once, read.

Program p of every rank works on the same tiles. It copies its own tiles into its rank's staging
buffer, writes the call's number into a flag of program p on every rank, and waits until all its
own flags have reached that number. Then it may read those tiles from every rank.

No second barrier guards the buffer against the next call, because calls use two buffers in turn.
A rank that starts call n + 2 has passed the barrier of call n + 1, so every peer has started that
call and finished reading call n. For the same reason a flag may be one call ahead, and no more.

The count lives on the device and nothing is ever reset, so a captured call can be replayed. The
wait has no timeout: if one rank does not make a call, the others hang. A flag is raised with an
atomic on the peer's memory, so `Workspace.create` declines GPUs that have no native peer atomics.
"""

import triton
import triton.language as tl


@triton.jit
def stage(
    x: tl.tensor,
    staging: tl.tuple,
    flags: tl.tuple,
    calls: tl.tensor,
    capacity: tl.tensor,
    rank: tl.tensor,
    elements: tl.tensor,
    width: tl.tensor,  # of a tile; tile t belongs to program t % programs
    BLOCK: tl.constexpr,
    PROGRAMS: tl.constexpr,
    PADDED_PROGRAMS: tl.constexpr,
    PADDED_RANKS: tl.constexpr,
) -> tl.tensor:
    """Share this program's tiles of x. Returns where they start in every rank's `staging`."""
    program, programs = tl.program_id(0), tl.num_programs(0)
    call = tl.load(calls + program) + 1
    base = (call & 1) * capacity
    mine = _pick(staging, rank) + base
    columns = tl.arange(0, BLOCK)
    start = program.to(tl.int64) * width
    while start < elements:
        offsets = start + columns
        mask = (columns < width) & (offsets < elements)
        tl.store(mine + offsets, tl.load(x + offsets, mask), mask)
        start += programs * width
    _barrier(flags, rank, call, PADDED_RANKS)
    # Count for the programs that this call's grid leaves out, too: the next may be larger.
    counters = tl.arange(0, PADDED_PROGRAMS)
    tl.store(calls + counters, call, (counters % programs == program) & (counters < PROGRAMS))
    return base


@triton.jit
def total(staging: tl.tuple, offsets: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """The sum over the ranks, in fp32. All add in the same order, and so get the same bits."""
    result = tl.load(staging[0] + offsets, mask, other=0.0).to(tl.float32)
    for peer in tl.static_range(1, len(staging)):
        result += tl.load(staging[peer] + offsets, mask, other=0.0).to(tl.float32)
    return result


@triton.jit
def _barrier(flags: tl.tuple, rank: tl.tensor, call: tl.tensor, PADDED_RANKS: tl.constexpr) -> None:
    peers = tl.arange(0, PADDED_RANKS)
    real = peers < len(flags)
    row = tl.program_id(0) * len(flags)
    theirs = _pick(flags, peers) + row + rank
    mine = _pick(flags, rank) + row + peers
    tl.debug_barrier()  # every thread's stores come before the release
    tl.atomic_xchg(theirs, call, real, sem="release", scope="sys")
    reached = call - 1
    while reached < call:
        seen = tl.atomic_add(mine, 0, real, sem="acquire", scope="sys")
        reached = tl.min(tl.where(real, seen, call))
    tl.debug_barrier()  # every thread's loads come after the acquire


@triton.jit
def _pick(pointers: tl.tuple, index: tl.tensor) -> tl.tensor:
    """`pointers[index]`, for an index, or a vector of them, that is known only at run time."""
    picked = pointers[0] + 0 * index
    for peer in tl.static_range(1, len(pointers)):
        picked = tl.where(index == peer, pointers[peer], picked)
    return picked
