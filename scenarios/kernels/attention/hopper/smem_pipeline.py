"""A pipeline of tiles in shared memory, between the warpgroups of a Hopper kernel.

A producer of four warps fills the tiles in order, and consumers take and release them. A
pipeline is (slots, filled, emptied), the last two being a barrier for each slot. The slots form a
ring buffer, and tiles are named by their number since the start of the kernel.

A tile's width is a power of two. A wider row, such as one of 192, goes on in a tile of another
array, its tail, for which the same barriers stand.
"""

from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier

from .gluon_compat import async_load, reinterpret, sync_warps, tma_load

# Eight neighbouring threads move 128 contiguous bytes of a row.
COPY_LAYOUT = gl.constexpr(gl.BlockedLayout([1, 8], [4, 8], [4, 1], order=[1, 0]))
_NUMBER_LAYOUT = gl.constexpr(gl.BlockedLayout([1], [32], [4], order=[0]))
_PRODUCER_THREADS = gl.constexpr(128)
_UNIT = gl.constexpr(16)  # elements; Triton notes which strides are multiples of this


def addressable(x: Tensor) -> bool:
    """Whether the rows of x are aligned, and start at a 32-bit number of units."""
    unit = _UNIT.value
    extent = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    aligned = all(n % unit == 0 for n in (x.data_ptr(), *x.stride()[:-1], x.shape[-1]))
    return aligned and extent < unit << 32


@gluon.jit
def barriers(count: gl.constexpr, arrivals: gl.constexpr):
    array = gl.allocate_shared_memory(gl.int64, [count, 1], mbarrier.MBarrierLayout())
    for index in gl.static_range(count):
        mbarrier.init(array.index(index), count=arrivals)
    return array


@gluon.jit
def signal(barrier):
    """Arrive once, when all the warps of this warpgroup have come this far."""
    sync_warps()
    mbarrier.arrive(barrier)


@gluon.jit
def allocate_tiles(
    dtype: gl.constexpr, SLOTS: gl.constexpr, ROWS: gl.constexpr, COLUMNS: gl.constexpr
):
    layout: gl.constexpr = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, rank=2)
    return gl.allocate_shared_memory(dtype, [SLOTS, ROWS, COLUMNS], layout)


@gluon.jit
def allocate(
    dtype: gl.constexpr,
    SLOTS: gl.constexpr,
    ROWS: gl.constexpr,
    COLUMNS: gl.constexpr,
    CONSUMERS: gl.constexpr,
):
    slots = allocate_tiles(dtype, SLOTS, ROWS, COLUMNS)
    filled, emptied = barriers(SLOTS, _PRODUCER_THREADS), barriers(SLOTS, CONSUMERS)
    hopper.fence_async_shared()
    return slots, filled, emptied


@gluon.jit
def row_starts(strides, first, second, third):
    """Where rows start in a tensor that is `addressable`. In units, that takes one register."""
    fixed = first * _in_units(strides[0]) + third * _in_units(strides[2])
    return (fixed + second * _in_units(strides[1])).to(gl.uint32)


@gluon.jit
def _in_units(stride):
    return (stride // _UNIT).to(gl.uint32)


@gluon.jit
def fill_rows(pipeline, n, base, starts, live, DIM: gl.constexpr, tail=None):
    """Start copying rows from anywhere. The columns that outgrow the slot go into `tail`.

    Rows of fp8 are copied as pairs, of the slot's dtype.
    """
    PACKED: gl.constexpr = 16 // base.dtype.element_ty.primitive_bitwidth
    slot, filled = claim(pipeline, n)
    d = gl.arange(0, slot.shape[1], gl.SliceLayout(0, COPY_LAYOUT))
    first = base.to(gl.pointer_type(slot.dtype)) + d
    source = first[None, :] + starts.to(gl.int64)[:, None] * (_UNIT // PACKED)
    async_load(slot, source, mask=(d[None, :] < DIM // PACKED) & live)
    if tail is not None:
        rows = base + slot.shape[1] + starts.to(gl.int64) * _UNIT
        copy_rows(tail, rows, live, DIM - slot.shape[1])
    commit(filled)


@gluon.jit
def copy_rows(tile, rows, live, DIM: gl.constexpr):
    """Start copying from the pointers `rows`. What is not `live`, or beyond DIM, becomes zero."""
    d = gl.arange(0, tile.shape[1], gl.SliceLayout(0, COPY_LAYOUT))[None, :]
    async_load(tile, rows[:, None] + d, mask=(d < DIM) & live)


@gluon.jit
def commit(filled):
    """Each thread arrives when its copies so far have."""
    async_copy.mbarrier_arrive(filled, increment_count=False)


@gluon.jit
def fill_box(pipeline, n, tensor_map, corner, tail=None, tail_map=None):
    """Start copying a box with the copy engine. What lies outside the tensor becomes zero."""
    slot, filled = claim(pipeline, n)
    TAIL_BYTES: gl.constexpr = 0 if tail is None else tail_map.block_type.nbytes
    mbarrier.expect(filled, tensor_map.block_type.nbytes + TAIL_BYTES)
    _copy_box(slot, filled, tensor_map, corner, 0)
    if tail is not None:
        _copy_box(tail, filled, tail_map, corner, slot.shape[1])
    mbarrier.arrive(filled, count=_PRODUCER_THREADS - 1)


@gluon.jit
def _copy_box(tile, filled, tensor_map, corner, COLUMN: gl.constexpr):
    box = reinterpret(tile, tile.dtype, tensor_map.block_shape, tensor_map.layout)
    tma_load(tensor_map, [corner[0], corner[1], corner[2], COLUMN], filled, box)


@gluon.jit
def fill_nothing(pipeline, n):
    mbarrier.arrive(claim(pipeline, n)[1], count=_PRODUCER_THREADS)


@gluon.jit
def drain():
    """The producer's threads must outlive their copies."""
    async_copy.commit_group()
    async_copy.wait_group(0)


@gluon.jit
def take(pipeline, n):
    """Wait until tile n has arrived, and return it."""
    slots, filled = pipeline[:2]
    slot, parity = _place(pipeline, n)
    mbarrier.wait(filled.index(slot), parity)
    return slots.index(slot)


@gluon.jit
def slot_of(slots, n):
    """Tile n's place in an array that goes with a pipeline."""
    return slots.index(_place((slots,), n)[0])


@gluon.jit
def release(pipeline, n):
    signal(pipeline[2].index(_place(pipeline, n)[0]))


@gluon.jit
def allocate_mailbox():
    """A pipeline of single numbers. It has two slots, and the sender does not wait for one."""
    layout: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, order=[0])
    return gl.allocate_shared_memory(gl.int32, [2, 1], layout), barriers(2, arrivals=1)


@gluon.jit
def send(mailbox, n, number):
    slot = _place(mailbox, n)[0]
    mailbox[0].index(slot).store(gl.full([1], number, gl.int32, _NUMBER_LAYOUT))
    signal(mailbox[1].index(slot))


@gluon.jit
def receive(mailbox, n):
    return gl.sum(take(mailbox, n).load(_NUMBER_LAYOUT), 0)


@gluon.jit
def claim(pipeline, n):
    """Wait until the consumers have left tile n's slot. Returns it and its `filled` barrier."""
    slots, filled, emptied = pipeline
    slot, parity = _place(pipeline, n)
    mbarrier.wait(emptied.index(slot), parity ^ 1)
    return slots.index(slot), filled.index(slot)


@gluon.jit
def _place(pipeline, n):
    """Tile n's slot, and the parity of its lap around the ring."""
    SLOTS: gl.constexpr = pipeline[0].shape[0]
    lap = (gl.to_tensor(n).to(gl.uint32) // SLOTS).to(gl.int32)
    return n - lap * SLOTS, lap & 1
