"""Large inputs made by repeating a small random block.

Any rank can then make another's input, and so the right answer, cheaply and with no collective.
The period is prime, so data that lands a row, a share or a power of two away does not match.
"""

from torch import Tensor

PERIOD = 65521


def tile(out: Tensor, block: Tensor, start: int = 0) -> Tensor:
    """Fill the contiguous `out` with `block` [PERIOD] repeated, from its element `start` on."""
    block = block.roll(-(start % PERIOD)).to(out.dtype)
    flat = out.view(-1)
    repeats, rest = divmod(flat.numel(), PERIOD)
    flat[: repeats * PERIOD].view(repeats, PERIOD).copy_(block)
    flat[repeats * PERIOD :].copy_(block[:rest])
    return out
