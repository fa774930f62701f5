"""Which of a trace's columns hold the lengths of the prompts, and which those of the outputs."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sweeper.errors import ConfigError, brief

NO_OUTPUTS = "none"

# Azure, Mooncake and Vidur, then BurstGPT and the results of vLLM's and SGLang's serving benchmarks
_FIRST_CHOICE = {
    "ContextTokens": "GeneratedTokens",
    "input_length": "output_length",
    "num_prefill_tokens": "num_decode_tokens",
}
_WITH_FAILURES = {"Request tokens": "Response tokens", "input_lens": "output_lens"}
_IF_NAMED = {
    "prompt_tokens": "completion_tokens",
    "input_tokens": "output_tokens",
    "prompt_len": "output_len",
    "input_len": "output_len",
}


class Wanted(NamedTuple):
    """The keys trace_column and trace_output_column."""

    prompts: str | None = None
    outputs: str | None = None


class Columns(NamedTuple):
    prompts: str
    outputs: str | None = None
    has_failures: bool = False  # whether a length of 0 marks a request that failed

    @property
    def names(self) -> list[str]:
        return [self.prompts] if self.outputs is None else [self.prompts, self.outputs]


def of_prompts(names: Sequence[str], column: str | None) -> list[str]:
    if column is not None:
        return _matching(names, [column])
    return _matching(names, [*_FIRST_CHOICE]) or _matching(names, [*_WITH_FAILURES])


def choose(path: Path, line: int, names: Sequence[str], wanted: Wanted) -> Columns:
    if not (matching := of_prompts(names, wanted.prompts)):
        raise not_found(path, names, wanted.prompts)
    if len(matching) > 1:
        fix = "choose with trace_column=" if len(set(map(_bare, matching))) > 1 else "rename one"
        both = " and ".join(matching[:2])
        raise ConfigError(f"{path}, line {line}: both {both} hold lengths: {fix}")
    parent, _, name = matching[0].rpartition(".")
    if wanted.outputs is None:
        pairs = (_FIRST_CHOICE | _WITH_FAILURES | _IF_NAMED).items()
        outputs = _matching(names, [f"{parent}.{b}" for a, b in pairs if _bare(a) == _bare(name)])
    elif not (outputs := _matching(names, [wanted.outputs])) and wanted.outputs != NO_OUTPUTS:
        raise not_found(path, names, wanted.outputs, "trace_output_column")
    has_failures = bool(_matching([name], [*_WITH_FAILURES]))
    return Columns(matching[0], next(iter(outputs), None), has_failures)


def not_found(
    path: Path, names: Sequence[str], column: str | None, key: str = "trace_column"
) -> ConfigError:
    if column is None and "total_input_tokens" in names:
        advice = "run vLLM's with --save-detailed, or SGLang's with --output-details"
        return ConfigError(f"{path} has a serving benchmark's totals, and no requests: {advice}")
    shown = ", ".join(map(brief, names[:20])) + ", ..." * (len(names) > 20)
    lack = "no column of lengths that is known" if column is None else f"no column {column!r}"
    return ConfigError(f"{path} has {lack}. It has {shown}: choose with {key}=NAME")


def _bare(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())


def _matching(names: Sequence[str], spellings: Sequence[str]) -> list[str]:
    wanted = set(map(_bare, spellings)) - {""}
    return [n for n in names if [n] == spellings] or [n for n in names if _bare(n) in wanted]
