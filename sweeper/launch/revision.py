"""The git commit of the user's project, which is the repository of the folder that a run is in."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from sweeper.results.store import is_run

_TIMEOUT = 30  # seconds, for each question
_SOURCES = ("*.py", "*.yaml", "*.cu", "*.cuh", "*.cpp", "*.h")


@dataclass(frozen=True)
class Revision:
    """Each field is a column. Both are None outside a repository, or without git."""

    git_commit: str | None = None
    git_clean: bool | None = None


def revision(folder: str) -> Revision:
    """It is clean if no tracked file has changed, and no source file is untracked."""

    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", "-C", folder, *words]
        done = subprocess.run(command, capture_output=True, check=True, timeout=_TIMEOUT)
        return os.fsdecode(done.stdout)

    try:
        commit = git("rev-parse", "--verify", "HEAD").strip()
        changed = git("status", "--porcelain", "--untracked-files=no")
        untracked = git("ls-files", "-z", "--others", "--exclude-standard", "--", *_SOURCES)
    except (OSError, subprocess.SubprocessError):
        return Revision()
    new = (Path(name) for name in untracked.split("\0") if name)
    has_new = any(not any(is_run(folder / above) for above in path.parents) for path in new)
    return Revision(commit, not changed and not has_new)
