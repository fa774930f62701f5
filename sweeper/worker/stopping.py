"""When a shape's backends have been sampled enough. Pure, so every rank decides alike."""

from collections.abc import Sequence

from sweeper.plan.plan import Timing
from sweeper.results.stats import imprecision

FEWEST = 3  # samples, however long they take


def is_done(samples: Sequence[Sequence[float]], seconds: float, timing: Timing) -> bool:
    """Asked after a round. `samples` holds each backend's, and `seconds` is what they all took."""
    taken = min(map(len, samples))
    if timing.samples is not None:
        return taken >= timing.samples
    if seconds >= timing.max_time * len(samples) and taken >= FEWEST:
        return True
    if taken < timing.min_samples:
        return False
    if timing.enough_time is not None and seconds >= timing.enough_time * len(samples):
        return True
    if taken % (1 + taken // 64):  # sorting the samples must not take more time than they do
        return False
    return all(imprecision(of_backend) <= timing.precision for of_backend in samples)


def shortfall(samples: Sequence[float], timing: Timing) -> str | None:
    """The warning for a row that time ran out on."""
    if timing.samples is not None:
        return None
    if len(samples) < max(timing.min_samples, 6):
        return f"short of precision: only {len(samples)} samples"
    if (reached := imprecision(samples)) > timing.precision:
        return f"short of precision: within {reached:.1%}, not {timing.precision * 100:g}%"
    return None
