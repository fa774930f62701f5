"""Entries for the backends of faulty_parallel.py."""

from pathlib import Path

FAULTY = Path(__file__).with_name("faulty_parallel.py")


def planted(function, fault, **options):
    """It is named after its fault. Any name that is no fault, such as `sound`, plants none."""
    target, options = f"{FAULTY}:{function}", {"fault": fault, **options}
    return {"name": fault, "prepare": target, "options": options, "accepts": ["lse"]}
