import sys

from sweeper.cli import program

sys.exit(program())
