"""What a step's sums hold, what they lack, and who has none."""

from collections.abc import Iterable, Iterator, Sequence

from sweeper.reporting import formatting as fmt
from sweeper.reporting.analysis import findings, omissions
from sweeper.reporting.analysis.cases import can_win
from sweeper.reporting.analysis.step import engines
from sweeper.reporting.analysis.step.sums import Step
from sweeper.reporting.document import Remark, Tone
from sweeper.reporting.records import Row
from sweeper.reporting.rows import grouped
from sweeper.results.schema import FAILED
from sweeper.results.terms import ALLREDUCES

_NOT_IN_THE_SUM = (
    "Not in these times: matrix products, experts and their all-to-all, linear layers, rotary "
    "embeddings, sampling, and storing a prompt's K and V. A whole step takes longer."
)


def on_the_sums(steps: Sequence[Step]) -> Iterator[Remark]:
    yield _remark(_NOT_IN_THE_SUM, "warn")
    yield from _allreduces(steps)
    yield from omissions.of_rows(_rows(steps))
    yield from map(_remark, dict.fromkeys(filter(None, map(_calls, steps))))
    if any(row["in_model_us"] for row in _rows(steps)):
        yield _remark("Attention is timed after other layers' kernels, as in a model: in_model_us.")
    yield from _planning(steps)
    yield from _samples(steps)
    lossy = ((t, row) for row in _rows(steps) for t in row["warnings"] or () if "lossy: " in t)
    for text, pairs in grouped(lossy, lambda pair: pair[0].partition("lossy: ")[2]).items():
        yield _remark(f"Lossy: {_names(row['backend'] for _, row in pairs)} ({text}).")


def without_total(steps: Sequence[Step]) -> Iterator[Remark]:
    """One remark for each cause. It names the phase unless the cause holds for all of them."""
    causes: dict[tuple[str, Tone], dict[str, set[str]]] = {}
    for step in steps:
        for name, own in grouped(step.attention, lambda entry: entry.row["backend"]).items():
            if name not in step.totals:
                cause = _cause([row for _, row in own])
                causes.setdefault(cause, {}).setdefault(name, set()).add(step.term.phase)
    served = {(name, str(step.term.phase)) for step in steps for name in step.totals}
    for (text, tone), backends in causes.items():
        names = [name + _where(name, phases, served) for name, phases in backends.items()]
        yield _remark(f"No total for {_names(names)}: {text}", tone)


def on_the_engines(steps: Sequence[Step]) -> Iterator[Remark]:
    yield _remark(
        "The times are those of the backend that stands for each setting, and not of the engine. "
        "vLLM has one attention setting for both phases."
    )
    untimed: dict[str, dict[tuple[str, str], set[str]]] = {}  # the phases of each engine's settings
    for step in steps:
        for choice in engines.choices(step):
            for pair in choice.untimed.items():
                untimed.setdefault(choice.engine, {}).setdefault(pair, set()).add(step.term.phase)
    for engine, lacking in untimed.items():
        settings = _names(
            f"{setting} ({backend}, in {' and '.join(sorted(phases))})"
            for (backend, setting), phases in lacking.items()
        )
        yield _remark(f"These settings of {engine} lack a total, and may be quicker: {settings}.")


def _allreduces(steps: Sequence[Step]) -> Iterator[Remark]:
    if any(ALLREDUCES not in step.costs for step in steps):
        yield _remark("At tp=1 there are no all-reduces, and the norms are not counted.")
    causes: dict[str, None] = {}
    for step in (step for step in steps if step.lacks_allreduces):
        rows = [row for term, row in step.entries if term.part == ALLREDUCES]
        causes[f"at tp={step.term.setting['tp']}, {_why_no_allreduce(rows)}"] = None
    if causes:
        lack = "The all-reduces are not measured, so the times are of attention alone"
        yield _remark(f"{lack}: {fmt.listed(causes, 8, '; ')}.", "warn")


def _why_no_allreduce(rows: Sequence[Row]) -> str:
    if any(row["shared_gpu"] for row in rows):
        return "the ranks shared a GPU"
    if not rows or all(map(can_win, rows)):
        return "rows are missing"
    reasons = {fmt.first_line(row["reason"]) for row in rows}
    return reasons.pop() if len(reasons) == 1 else "no backend has a time for every size"


def _calls(step: Step) -> str | None:
    calls = {term.part: term.calls for term, _ in step.attention}
    if len(calls) < len(step.groups):
        return None
    layers = fmt.setting(fmt.LAYERS, " and ".join(map(fmt.layers, calls, calls.values())))
    text = f"A step of {step.term.setting['model']} is the attention of {layers}"
    return f"{text}, each group's planning once, and above tp=1 two all-reduces and norms a layer."


def _planning(steps: Sequence[Step]) -> Iterator[Remark]:
    totals = ((name, total) for step in steps for name, total in step.totals.items())
    times = [(name, time) for name, total in totals for time in total.planning if time]
    if spans := findings.spans(times):
        hidden = "An engine may hide what the host plans behind the step before"
        yield _remark(f"Planning is in the times: {fmt.listed(spans, 8)}. {hidden}.")


def _samples(steps: Sequence[Step]) -> Iterator[Remark]:
    texts: dict[str, Tone] = {}
    for step in steps:
        term, trace = step.term, step.term.setting.get("trace")
        if term.phase == "prefill" and step.totals:
            lengths = fmt.listed((f"{count:,}" for count in step.tokens), 9, "; ")
            prompts = f"prompts of {lengths} tokens" if term.samples > 1 else f"{lengths} tokens"
            texts[f"The first token is timed on an idle server, for {prompts}."] = ""
        if term.source == "first":
            texts[f"The lengths are those of the first requests of {trace}."] = ""
        elif term.source != "given" and term.samples > 1:
            slowest = f"{100 - 50 / term.samples:.3g}% of the traffic is lighter than the slowest"
            texts[f"The {term.samples} samples stand for equal shares of {trace}: {slowest}."] = ""
        if term.source == "prompts" and term.phase == "decode":
            lack = f"{trace} gave no lengths of outputs, so a context is only a prompt"
            texts[f"{lack}, and a real decode step takes longer."] = "warn"
    yield from map(_remark, texts, texts.values())


def _cause(rows: Sequence[Row]) -> tuple[str, Tone]:
    lacking = [row for row in rows if not can_win(row)]
    if not lacking:
        return "some of the rows are missing.", "warn"
    row = min(lacking, key=lambda row: row["status"] not in FAILED)
    if row["status"] == "ok":
        return "only an exact backend's times are summed.", "faint"
    if row["status"] == "unavailable":
        return "unavailable. `sweeper list backends` says why.", "faint"
    groups = dict.fromkeys(one["layer_group"] for one in lacking)
    in_some = len(groups) < len({one["layer_group"] for one in rows})
    where = f" in the {fmt.listed(groups)} layers" * in_some
    tone: Tone = "bad" if row["status"] in FAILED else "faint"
    return f"{row['status']}{where}: {fmt.first_line(row['reason'])}", tone


def _where(name: str, phases: set[str], served: set[tuple[str, str]]) -> str:
    has = {phase for backend, phase in served if backend == name}
    if has & phases:
        return " in some steps"
    return f" in {min(phases)}" if has else ""


def _rows(steps: Sequence[Step]) -> list[Row]:
    return list({id(row): row for step in steps for _, row in step.attention}.values())


def _names(names: Iterable[str]) -> str:
    return fmt.listed(dict.fromkeys(names), 12)


def _remark(text: str, tone: Tone = "") -> Remark:
    return Remark(text, tone, is_whole=True)
