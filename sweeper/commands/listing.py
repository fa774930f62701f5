"""`sweeper list`: scenarios with their parameters, experiments, models, and backends."""

import argparse
from collections.abc import Iterator

from rich.console import Console
from rich.table import Table

from sweeper.config import application, command_line, placement
from sweeper.config.backends import Registry
from sweeper.config.compose import read_scenario
from sweeper.config.model import ATTENTION, LayerGroup, Model
from sweeper.config.overrides import literal
from sweeper.errors import ConfigError
from sweeper.plan.plan import Backend
from sweeper.reporting import formatting as fmt
from sweeper.worker.backend import why_unavailable

_SIZES = ("q_heads", "kv_heads", "head_dim", "hidden")
_TITLES = {
    "scenarios": "Scenarios, and their parameters",
    "experiments": "Experiments, for +experiment=NAME",
    "models": f"Models ({' / '.join(_SIZES)}), and the layer groups that layers=all runs",
    "backends": "Backends, on this machine",
}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("sweeper list", description="Show what can be swept.")
    parser.add_argument("what", nargs="?", choices=_TITLES)
    parser.add_argument("--config-dir", help="a folder to read before ./conf")
    arguments = parser.parse_args(argv)
    flags = [] if arguments.config_dir is None else [f"--config-dir={arguments.config_dir}"]
    console = Console(width=100, markup=False, emoji=False, highlight=False)
    with application.open_catalog(command_line.parse(flags)) as catalog:
        registry = Registry(catalog)
        for what in [arguments.what] if arguments.what else _TITLES:
            table, group = Table.grid(padding=(0, 2)), what.removesuffix("s")
            table.add_column()
            table.add_column(overflow="fold")  # an install line must not be cut short
            for name in sorted(registry.entries) if group == "backend" else catalog.names(group):
                try:
                    for key, text in _describe(group, name, registry):
                        table.add_row(f"  {key}", text)
                except ConfigError as error:
                    table.add_row(f"  {name}", f"cannot be used: {error}")
            console.print(_TITLES[what], table, "")
    return 0


def _describe(group: str, name: str, registry: Registry) -> Iterator[tuple[str, str]]:
    catalog = registry.catalog
    if group == "model":
        yield name, _model(catalog.model(name))
    elif group == "experiment":
        yield name, str(catalog.read(f"experiment/{name}").get("summary") or "")
    elif group == "backend":
        yield name, "\n".join(dict.fromkeys(map(_state, registry.entries[name].values())))
    else:
        keys = read_scenario(catalog, name)
        scenario = catalog.scenario(name, keys.get("module"))
        yield name, str(keys.get("summary") or "")
        for key, param in scenario.params.items():
            choices = f": {' | '.join(param.choices)}" if param.choices else ""
            default = "" if param.default is None else f" (default {literal(param.default)})"
            yield f"    {key}", param.help + choices + default
        yield "    backends", ", ".join(registry.serving(scenario.interface))


def _model(model: Model) -> str:
    sizes = " / ".join(str(model.geometry.get(key, "-")) for key in _SIZES)
    fields = fmt.settings(pair for pair in model.geometry.items() if pair[0] not in _SIZES)
    if len(model.layers) == 1 and not (model.layers[0].variant or model.layers[0].geometry):
        count = fmt.counted(model.layer_count, "layer") if model.layer_count else ""
        return "; ".join(filter(None, [sizes, count, fields]))
    return "\n".join(["; ".join(filter(None, [sizes, fields])), *map(_layers, model.layers)])


def _layers(group: LayerGroup) -> str:
    what = fmt.settings([*group.geometry.items(), *group.variant.items()])
    what = what if group.kind == ATTENTION else "not measured"
    return f"  {fmt.setting(fmt.LAYERS, fmt.layers(group.name, group.count))}: {what or 'plain'}"


def _state(backend: Backend) -> str:
    if why := why_unavailable(backend, placement.gpu_count() > 0):
        return f"unavailable: {why.splitlines()[0]}\n{backend.summary}".strip()
    kind = "" if backend.kind == "exact" else f" ({backend.kind})"
    return f"available{kind}. {backend.summary}".removesuffix(". ")
