"""The forward passes of a step: a decode for each batch, and the chunks of each prompt."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from sweeper.config.model import Model
from sweeper.errors import ConfigError
from sweeper.plan import identity, limits
from sweeper.plan.build import JobConfig, Note, shapes_of
from sweeper.results.terms import ALLREDUCES, Source, Term

OF_ANY_SHAPE = ("dtype", "mode", "l2", "label")
ALLREDUCES_A_LAYER = 2  # after attention, and after the MLP

_LENGTHS = ("batch", "context", "spread", "kv_lens")


class Use(NamedTuple):
    shape: dict[str, Any]
    term: Term


class Passes(NamedTuple):
    decode: list[Use]
    prefill: list[Use]
    allreduce: list[Use]


def passes(step: JobConfig, model: Model, chunk: int, phases: set[str], note: Note) -> Passes:
    """`step` has the shapes of the decodes. A prefill has the same keys, and lengths of its own."""
    found, calls = Passes([], [], []), ALLREDUCES_A_LAYER * (model.layer_count or 0)

    def add_allreduces(shape: dict[str, Any], term: Term, tokens: list[int]) -> None:
        # Their input has just been computed, and so is in the cache.
        shared = {key: shape[key] for key in OF_ANY_SHAPE} | {"l2": "warm"}
        for count, steps in Counter(tokens).items():
            own = replace(term, part=ALLREDUCES, calls=calls, steps=steps)
            found.allreduce.append(Use(shared | {"tokens": count}, own))

    prefills: dict[str, tuple[dict[str, Any], Term]] = {}
    for samples in (one for axes in step.all_shapes() for one in shapes_of(step, axes, note)):
        first, term = samples[0], _term(step, model, samples, chunk)
        prefills.setdefault(term.step_id, (first, replace(term, phase="prefill", batch=None)))
        for index, shape in enumerate(samples if "decode" in phases else ()):
            even = {} if "kv_lens" in shape else {"spread": 0.0}
            found.decode.append(Use(even | shape, replace(term, sample=index)))
            add_allreduces(shape, found.decode[-1].term, [term.batch or 1])

    for shape, term in prefills.values() if "prefill" in phases else ():
        shared = {key: value for key, value in shape.items() if key not in _LENGTHS}
        for index, prompt in enumerate(_prompts(step, shape)):
            own, chunks = replace(term, sample=index), list(_chunks(prompt, chunk))
            found.prefill.extend(Use(shared | lengths, own) for lengths in chunks)
            add_allreduces(shape, own, [lengths["q_len"] for lengths in chunks])
    return found


def _term(step: JobConfig, model: Model, samples: list[dict[str, Any]], chunk: int) -> Term:
    job, shape = step.job, samples[0]
    left_out = _LENGTHS if step.trace else ("batch",)
    setting = {"model": job.model, "tp": job.tp, "trace": job.trace}
    setting |= {key: value for key, value in shape.items() if key not in left_out}
    setting |= {"prefill_chunk": chunk, **job.env}
    return Term(
        step_id=identity.step_id(setting, repr(model)),
        setting={key: value for key, value in setting.items() if value is not None},
        source=_source(step),
        phase="decode",
        batch=len(shape["kv_lens"]) if "kv_lens" in shape else shape.get("batch", 1),
        samples=len(samples),
    )


def _source(step: JobConfig) -> Source:
    if not step.trace:
        return "given"
    if not step.trace.samples:
        return "first"
    return "prompts and outputs" if step.trace.has_outputs else "prompts"


def _prompts(step: JobConfig, shape: dict[str, Any]) -> list[int]:
    if step.trace:
        return [prompt for (prompt,) in step.trace.batches(1, decoding=False)]
    if not shape.keys() & {"context", "kv_lens"}:
        raise ConfigError("a step needs lengths: give trace=FILE, or context=N")
    return [shape.get("context") or max(shape["kv_lens"])]


def _chunks(prompt: int, chunk: int) -> Iterator[dict[str, int]]:
    if prompt > chunk * limits.CHUNKS:
        many = f"has more than {limits.CHUNKS:,} chunks of {chunk:,}"
        raise ConfigError(f"a prompt of {prompt:,} tokens {many}: raise prefill_chunk")
    for prefix in range(0, prompt, chunk):
        yield {"batch": 1, "q_len": min(chunk, prompt - prefix), "prefix": prefix}
