"""Command-line words for the backends of tests/project."""

from sweeper.config.overrides import literal

QUICK = ("timing.warmup=1", "timing.iterations=1", "timing.samples=3")


def entry(name, function=None, fields=None, **options):
    target = f"./backends.py:{function or name}"
    return {"name": name, "prepare": target, "options": options, **(fields or {})}


def backends(*entries):
    return "backends=" + literal([entry(one) if isinstance(one, str) else one for one in entries])
