"""Read a row of a schedule, inside a kernel."""

import triton
import triton.language as tl


@triton.jit
def read_task(tasks, index):
    """The seven fields of a `schedule.Segment` or `schedule.Tile`, and the row that follows."""
    at = tasks + index * 8
    first = tl.load(at), tl.load(at + 1), tl.load(at + 2), tl.load(at + 3)
    second = tl.load(at + 4), tl.load(at + 5), tl.load(at + 6), tl.load(at + 7)
    return first + second
