"""Plans a command line in this process, and starts nothing."""

import shlex

from sweeper.config import application, command_line


def request(line):
    words = shlex.split(line if "device=" in line else f"{line} device=cpu")
    return application.multirun(command_line.parse(words), lambda sweep: sweep)


def plan(line):
    return request(line).plan


def write(path, text, folder, encoding="utf-8"):
    (folder / path).parent.mkdir(parents=True, exist_ok=True)
    (folder / path).write_bytes(text.encode(encoding))


def plan_of_rerun(row):
    return plan(row["rerun"].removeprefix("python -m sweeper "))
