"""Request lengths from a trace: its first requests, or batches drawn from all of it."""

import hashlib
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

import numpy as np

from sweeper.config.trace import sampling
from sweeper.config.trace.columns import NO_OUTPUTS, Wanted
from sweeper.config.trace.reader import Reader
from sweeper.config.trace.sampling import Lengths
from sweeper.errors import ConfigError
from sweeper.text import open_text


@dataclass(frozen=True, eq=False)
class Trace:
    digest: str  # of the file
    description: str  # what was read
    prompts: Lengths
    contexts: Lengths | None = None  # of decoding requests, where the outputs' lengths are known
    samples: int | None = None  # None for the first requests
    seed: int = 0
    _drawn: dict[tuple[int, bool], list[list[int]]] = field(default_factory=dict)  # for many shapes

    @property
    def has_outputs(self) -> bool:
        return self.contexts is not None

    def lengths(self, decoding: bool) -> Lengths:
        return self.contexts if decoding and self.contexts is not None else self.prompts

    def batches(self, size: int, decoding: bool) -> list[list[int]]:
        if self.samples is None:
            return [self.prompts[:size].tolist()]
        if (key := (size, decoding)) not in self._drawn:
            lengths = self.lengths(decoding)
            self._drawn[key] = sampling.batches(lengths, size, self.samples, self.seed)
        return self._drawn[key]


def first_requests(path: Path, wanted: Wanted, count: int) -> Trace:
    """What follows them is hashed, but not parsed."""
    with open_text(path) as file:
        reader = Reader(path, file, wanted, whole=False)
        prompts = [request[0] for request in islice(chain.from_iterable(reader), count)]
        if len(prompts) < count:
            held = f"{path} holds {_requests(len(prompts))}{_failures(reader)}"
            advice = "lower batch, or give a longer trace"
            raise ConfigError(f"{held}, and batch={count} needs more: {advice}")
        description = ": ".join(filter(None, [str(path), reader.columns.prompts]))
        return Trace(_digest(path), description + _failures(reader), np.array(prompts))


def sample(path: Path, wanted: Wanted, samples: int, seed: int) -> Trace:
    with open_text(path) as file:
        reader = Reader(path, file, wanted, whole=True)
        prompts, contexts = sampling.pools(reader.even_blocks(), seed)
        columns, held = reader.columns, _requests(reader.count) + _failures(reader)
        if not reader.count:
            raise ConfigError(f"{path} holds {held}")
        if columns.outputs and contexts is None:
            advice = f"trace_output_column={NO_OUTPUTS} takes the prompts alone"
            raise ConfigError(f"{path}: {columns.outputs} is 0 in every request: {advice}")
        read = ": ".join(filter(None, [str(path), " and ".join(columns.names)]))
        return Trace(_digest(path), f"{read}, drawn from {held}", prompts, contexts, samples, seed)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _requests(count: int, adjective: str = "") -> str:
    return f"{f'{count:,}' if count else 'no'} {adjective}request{'s' * (count != 1)}"


def _failures(reader: Reader) -> str:
    return f" ({_requests(reader.failed, 'failed ')} left out)" if reader.failed else ""
