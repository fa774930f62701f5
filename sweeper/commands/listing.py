"""`sweeper list`: scenarios with their parameters, models, and which backends can run here."""

import argparse
import textwrap
from collections.abc import Iterator

from sweeper.contract import Param
from sweeper.errors import ConfigError
from sweeper.plan import placement
from sweeper.plan.backends import read_registry, serving
from sweeper.plan.conf import Conf
from sweeper.plan.model import GEOMETRY
from sweeper.plan.overrides import literal
from sweeper.plan.plan import Backend
from sweeper.plan.setups import load_scenario
from sweeper.worker.availability import why_unavailable

_WIDTH = 100


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("sweeper list", description="Show what can be swept.")
    parser.add_argument("what", nargs="?", choices=["scenarios", "models", "backends"])
    parser.add_argument("--config-dir", help="a folder to read before ./conf")
    arguments = parser.parse_args(argv)
    conf = Conf.of_user(arguments.config_dir)
    sections = {"scenarios": _scenarios, "models": _models, "backends": _backends}
    shown = [sections[arguments.what]] if arguments.what else sections.values()
    print("\n\n".join("\n".join(section(conf)) for section in shown))
    return 0


def _scenarios(conf: Conf) -> Iterator[str]:
    yield "Scenarios, and their parameters"
    registry = read_registry(conf)
    for name in conf.files("scenario"):
        try:
            scenario = load_scenario(name, conf)
            summary = conf.own_key(name, "summary")
        except ConfigError as error:
            yield _line(2, name, 22, f"cannot be used: {error}")
            continue
        yield _line(2, name, 22, str(summary or ""))
        for key, param in scenario.params.items():
            yield _line(6, key, 22, _explain(param))
        yield _line(6, "backends", 22, ", ".join(serving(scenario.interface, registry)))


def _explain(param: Param) -> str:
    choices = f": {' | '.join(param.choices)}" if param.choices else ""
    default = "" if param.default is None else f" (default {literal(param.default)})"
    return param.help + choices + default


def _models(conf: Conf) -> Iterator[str]:
    yield f"Models ({' / '.join(GEOMETRY)})"
    for name in conf.files("model"):
        try:
            geometry = conf.model(name).geometry
            yield _line(2, name, 22, " / ".join(str(geometry.get(key, "-")) for key in GEOMETRY))
        except ConfigError as error:
            yield _line(2, name, 22, f"cannot be used: {error}")


def _backends(conf: Conf) -> Iterator[str]:
    on_gpu = placement.gpu_count() > 0
    yield f"Backends, on this machine's {'GPU' if on_gpu else 'CPU'}"
    for name, entries in sorted(read_registry(conf).items()):
        states = dict.fromkeys(_state(backend, on_gpu) for backend in entries.values())
        for index, state in enumerate(states):
            yield _line(2, "" if index else name, 26, state)


def _state(backend: Backend, on_gpu: bool) -> str:
    if why := why_unavailable(backend, on_gpu):
        return f"unavailable: {why.splitlines()[0]}"
    kind = "" if backend.kind == "exact" else f" ({backend.kind})"
    return f"available{kind}. {backend.summary}".removesuffix(". ")


def _line(indent: int, name: str, column: int, text: str) -> str:
    head = f"{' ' * indent}{name} ".ljust(column)
    wrapped = textwrap.wrap(text, _WIDTH, initial_indent=head, subsequent_indent=" " * column)
    return "\n".join(wrapped) or head.rstrip()
