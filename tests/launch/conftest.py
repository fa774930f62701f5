from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def unruly():
    """Makes the entry of a backend in unruly.py."""

    def entry(function, name=None, **options):
        target = f"{Path(__file__).with_name('unruly.py')}:{function}"
        return {"name": name or function, "prepare": target, "options": options}

    return entry
