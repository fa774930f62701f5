"""The command line: picks the command, and turns sweeper's errors into a message and a status."""

import gc
import importlib
import os
import sys
from collections.abc import Sequence

import sweeper
from sweeper.errors import ConfigError, RunError
from sweeper.launch.signals import exit_on_interrupt

HELP = """\
sweeper checks, then times, attention kernels and collectives.

  sweeper scenario=paged_decode model=llama3_70b
  sweeper scenario=decode,prefill model=llama3_8b,qwen2_7b batch=[1,8]
  sweeper scenario=allreduce nproc=2,4,8 size=32KiB..64MiB
  sweeper list | resume RUN | report RUN... | compare BASE NEW      (each has --help)

Keys take one value, or a,b to sweep. `list` shows each scenario's own parameters.
  scenario, model      Hydra groups; ./conf/ adds your own; model.q_heads=48 alters one
  hf_config, tp, trace a config.json or hub name; one rank's heads; real request lengths
  backends, baseline   [sdpa,./mine.py:prepare] or all; what speedup is measured against
  preset, only, shapes full or small; shapes with this label; 'shapes=[{batch:2,context:64}]'
  dtype, mode, l2      bf16, fp16 or fp32; graph or eager; cold or warm
  device, nproc        auto, cuda or cpu; ranks on each node (share_gpu=true: on one GPU)
  parallel, nnodes     worker groups at once; nodes, with rdzv_endpoint=HOST:PORT
  timing.*, timeout    precision, min_samples, max_time, or warmup, iterations, samples
  env.NAME, seed, out  the workers' environment; the inputs' seed; the run's folder
  dry_run, profile, strict, inline    show the plan; save traces; for CI; for ncu and pdb

Exit status: 0 measured, and no row failed; 1 a row failed, or nothing was measured;
2 a bad config or file; 130 interrupted.
"""
_COMMANDS = {"list": "listing", "resume": "resume", "report": "report", "compare": "compare"}


def program() -> int:
    """`main`, in a process of its own."""
    # Importing torch makes a million objects, and the collector would go through them again and
    # again: on the way, and once more at the exit.
    gc.set_threshold(100_000)
    exit_on_interrupt()
    status = main()
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        status = _dispatch(words)
        sys.stdout.flush()
        return status
    except (ConfigError, RunError) as error:
        print(f"sweeper: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `sweeper list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _dispatch(words: list[str]) -> int:
    bare = [word for word in words if word not in ("-m", "--multirun")]
    if bare and bare[0] in _COMMANDS:
        module, words = _COMMANDS[bare[0]], bare[1:]
    elif not bare or {"-h", "--help"} & set(bare) or bare == ["help"]:
        print(HELP, end="")
        return 0 if bare else 2
    elif bare == ["--version"]:
        print(f"sweeper {sweeper.__version__}")
        return 0
    elif bare[0].isidentifier():
        from sweeper.plan.values import unknown

        error = unknown("command", bare[0], _COMMANDS)
        raise ConfigError(f"{error} (a sweep starts with scenario=NAME)")
    else:
        module = "sweep"
    if "" not in sys.path:  # the installed command finds the user's modules, as `python -m` does
        sys.path.append("")
    status: int = importlib.import_module(f"sweeper.commands.{module}").main(words)
    return status
