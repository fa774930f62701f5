"""Option grids: a backend becomes one variant for each combination of its swept options."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from sweeper.config import values
from sweeper.config.overrides import literal
from sweeper.config.settings import Settings
from sweeper.errors import ConfigError, unknown
from sweeper.plan import limits
from sweeper.plan.axes import expand, size
from sweeper.plan.build import Note
from sweeper.plan.plan import Backend
from sweeper.signatures import ANY_OPTION, Signature, read_signatures


def read_grid(grid: Mapping[str, Any] | None, where: str) -> dict[str, list[Any]]:
    """Values stay as typed, but for a doubling range of whole numbers, such as 16..128."""
    axes = {}
    for name, written in (grid or {}).items():
        if written == []:
            raise ConfigError(f"{where}: {name} is an empty list")
        axis: list[Any] = []
        for item in values.listed(written):
            ends = isinstance(item, str) and re.fullmatch(r"(\d{1,18})\.\.(\d{1,18})", item)
            axis += values.doubling(int(ends[1]), int(ends[2]), name) if ends else [item]
        axes[name] = list({repr(item): item for item in axis}.values())
    return axes


class Grids:
    """Remembers, over a whole sweep, which options were asked for and which a function takes."""

    def __init__(self) -> None:
        self._signatures: dict[str, Signature] = {}
        self._asked: set[str] = set()
        self._taken: set[str] = set()

    def variants(self, listed: list[Backend], settings: Settings, note: Note) -> Iterator[Backend]:
        swept = read_grid(settings.options, "options")
        self._asked |= set(swept)
        unread = {b.target for b in listed if b.target and (swept or b.grid)} - {*self._signatures}
        env = {name: str(value) for name, value in settings.env.items()}
        self._signatures |= read_signatures(sorted(unread), env, settings.timeout)
        for backend in listed:
            signature = self._signatures.get(backend.target or "", [])
            if isinstance(signature, str):  # all that is known is what its entry names
                note(f"{backend.name} gets only the options that its entry names: {signature}")
                signature = [*backend.options, *backend.grid]
            takes = {name for name in (*swept, *backend.grid) if {name, ANY_OPTION} & {*signature}}
            if backend.target and (others := sorted(backend.grid.keys() - takes)):
                raise unknown("option", others[0], signature, f"backends: {backend.name}: grid")
            self._taken |= takes
            yield from _expand(backend, {name: swept[name] for name in swept if name in takes})

    def check_all_taken(self) -> None:
        if others := sorted(self._asked - self._taken):
            signatures = self._signatures.values()
            known = {name for one in signatures if isinstance(one, list) for name in one}
            failures = [one for one in signatures if isinstance(one, str)]
            error = unknown("option", others[0], known, "options: no backend takes it")
            raise ConfigError("\n".join([str(error), *failures[:1]]))


def _expand(backend: Backend, swept: Mapping[str, list[Any]]) -> Iterator[Backend]:
    """The options stand in a name in sorted order, so that an id does not depend on their order."""
    grid = dict(sorted((backend.grid | dict(swept)).items()))
    if not grid:
        yield backend
        return
    if size(grid) > limits.COMBINATIONS:
        limit = f"the limit of {limits.COMBINATIONS:,}"
        raise ConfigError(f"{backend.name} has {size(grid):,} variants, over {limit}")
    for options in expand(grid):
        texts = (f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in options.items())
        pinned = {name: [value] for name, value in options.items()}
        name = f"{backend.name}[{','.join(texts)}]"
        spelling = f"{{prepare:{backend.spelling},grid:{literal(pinned)}}}"
        variant = replace(backend, name=name, spelling=spelling)
        yield replace(variant, options=backend.options | options, grid=pinned)
