"""Rows carry the commit of the user's project, and whether it was clean."""

import subprocess

import pytest

from sweeper.launch.revision import Revision, revision
from tests.planning import write
from tests.repositories import commit_all


@pytest.mark.parametrize(
    ("path", "is_clean"),
    [
        ("notes.txt", True),
        ("run/functions/1-mine.py", True),
        ("ignored/mine.py", True),
        ("kernel.py", False),
        ("new/helper.py", False),
        ("conf/experiment/new.yaml", False),
    ],
)
def test_what_makes_a_project_unclean(tmp_path, path, is_clean):
    write("kernel.py", "", tmp_path)
    write(".gitignore", "ignored/", tmp_path)
    commit = commit_all(tmp_path)
    write("run/plan.jsonl", "", tmp_path)
    write(path, "changed", tmp_path)
    assert revision(str(tmp_path)) == Revision(commit, is_clean)


def test_without_a_commit_nothing_is_claimed(tmp_path, monkeypatch):
    assert revision(str(tmp_path)) == Revision()
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    assert revision(str(tmp_path)) == Revision()
    commit_all(tmp_path)
    monkeypatch.setenv("PATH", "")
    assert revision(str(tmp_path)) == Revision()
