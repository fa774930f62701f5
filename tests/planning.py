"""Plans a command line in this process, and starts nothing."""

import shlex

from sweeper.plan.build import build
from sweeper.plan.overrides import parse


def request(line):
    words = shlex.split(line)
    return build(parse(words if "device=" in line else [*words, "device=cpu"]))


def plan(line):
    return request(line).plan
