"""One node's torchrun and its ranks: starts them, passes messages, and tells how each ended."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from sweeper.channel import Channel, Message
from sweeper.launch.agent import exit_codes
from sweeper.launch.diagnose import RankState
from sweeper.launch.group import GroupSpec, NodeSetup, command, environment
from sweeper.results.store import cannot_write
from sweeper.worker.heartbeat import Heartbeat, HeartbeatFile


class Torchrun:
    """`emit` gets the ranks' messages, and {"type": "trouble"} when one is dead or late."""

    def __init__(
        self,
        spec: GroupSpec,
        node: NodeSetup,
        emit: Callable[[Message], None],
        store: socket.socket | None = None,
    ) -> None:
        self._spec, self._node, self._emit = spec, node, emit
        self._first_rank = node.node_rank * spec.nproc
        self._channels: dict[int, Channel] = {}
        self._pids: dict[int, int] = {}
        self._gone: list[int] = []  # local ranks, in the order that they hung up
        self._when_late: list[Heartbeat] = []  # the ranks' notes as a deadline passed
        self._stopped = threading.Event()

        self._scratch = _make_scratch()
        logs = node.folder.resolve() / "logs"
        self._log = logs / f"{node.log_prefix}torchrun{node.node_rank or ''}.log"
        try:
            self._heartbeats = [
                HeartbeatFile(self._scratch / f"note{i}") for i in range(spec.nproc)
            ]
            self._listener = socket.create_server(
                str(self._scratch / "socket"), family=socket.AF_UNIX
            )
            logs.mkdir(parents=True, exist_ok=True)
            with self._log.open("ab") as log:
                self._agent = subprocess.Popen(
                    command(spec, node, self._scratch, logs, store),
                    cwd=node.cwd,
                    env=environment(spec, node),
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    pass_fds=[store.fileno()] if store else [],
                    start_new_session=True,
                )
        except OSError as error:
            shutil.rmtree(self._scratch, ignore_errors=True)
            raise cannot_write(Path(error.filename or self._scratch), error) from error
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def send(self, message: Message) -> None:
        for channel in list(self._channels.values()):
            channel.send(message)

    def examine(self) -> list[RankState]:
        """Where each rank stands, or how it ended."""
        deaths = self._deaths()
        if not self._when_late:
            self._ask_for_stacks()
        deadline = time.monotonic() + 1.5
        while time.monotonic() < deadline and not all(map(self._stack, self._alive())):
            time.sleep(0.02)
        time.sleep(0.05)  # for the stacks' last lines
        heartbeats = self._when_late if self._when_late and not deaths else self._read_heartbeats()
        return [
            RankState(
                rank=self._first_rank + rank,
                point=heartbeat.point,
                phase=heartbeat.phase,
                died=rank in deaths,
                exit_code=deaths.get(rank),
                stack=self._stack(rank),
            )
            for rank, heartbeat in enumerate(heartbeats)
        ]

    def stop(self) -> None:
        """End torchrun, the ranks and all they started, and wait until their memory is free."""
        self._stopped.set()
        family: list[psutil.Process] = []
        with suppress(psutil.Error):
            family = psutil.Process(self._agent.pid).children(recursive=True)
        with suppress(ProcessLookupError):
            os.killpg(self._agent.pid, signal.SIGKILL)
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        deadline = time.monotonic() + 3
        while time.monotonic() < deadline and any(map(_is_running, family)):
            time.sleep(0.01)
        self._agent.communicate()
        self._watcher.join()
        self._listener.close()
        for channel in self._channels.values():
            channel.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def log_tail(self) -> str:
        """The end of torchrun's own log."""
        with self._log.open("rb") as log:
            log.seek(max(self._log.stat().st_size - 1000, 0))
            return log.read().decode(errors="replace").strip()

    def _watch(self) -> None:
        self._listener.settimeout(0.1)
        while not self._stopped.wait(0 if len(self._channels) < self._spec.nproc else 0.1):
            if len(self._channels) < self._spec.nproc:
                self._accept()
            now, heartbeats = time.monotonic(), self._read_heartbeats()
            if any(heartbeat.deadline < now for heartbeat in heartbeats):
                self._ask_for_stacks()  # at once: what is only slow soon gives another its turn
                self._when_late = heartbeats
            if self._when_late or self._agent.poll() is not None or exit_codes(self._scratch):
                self._emit({"type": "trouble"})
                return

    def _accept(self) -> None:
        with suppress(TimeoutError, StopIteration):
            channel = Channel(self._listener.accept()[0])
            hello = next(iter(channel))
            self._pids[hello["local_rank"]] = hello["pid"]
            self._channels[hello["local_rank"]] = channel
            threading.Thread(target=self._relay, args=[hello["local_rank"]], daemon=True).start()

    def _relay(self, local_rank: int) -> None:
        for message in self._channels[local_rank]:
            self._emit(message | {"rank": self._first_rank + local_rank})
        self._gone.append(local_rank)
        if not self._stopped.is_set():
            self._emit({"type": "trouble"})

    def _deaths(self) -> dict[int, int | None]:
        """The exit status of the first rank to die, and of those that died the same way."""
        deadline = time.monotonic() + 5
        while self._agent.poll() is None:
            by_pid = exit_codes(self._scratch)
            # A dead rank does not hang up while a child that it forked holds its socket.
            silent = [rank for rank, pid in self._alive().items() if pid in by_pid]
            codes = {rank: by_pid.get(self._pids[rank]) for rank in [*silent, *self._gone]}
            if None not in codes.values() or time.monotonic() > deadline:
                first = next(iter(codes.values()), None)
                return {rank: code for rank, code in codes.items() if code == first}
            time.sleep(0.02)
        return dict.fromkeys(range(self._spec.nproc))

    def _alive(self) -> dict[int, int]:
        """The process id of each local rank that has not hung up."""
        return {rank: pid for rank, pid in self._pids.copy().items() if rank not in self._gone}

    def _read_heartbeats(self) -> list[Heartbeat]:
        return [file.read() for file in self._heartbeats]

    def _ask_for_stacks(self) -> None:
        for pid in self._alive().values():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGUSR1)  # it writes its stack, even from within C code

    def _stack(self, local_rank: int) -> str:
        with suppress(OSError):
            return (self._scratch / f"stack{local_rank}").read_text(errors="replace")
        return ""


def _make_scratch() -> Path:
    try:
        short = len(os.fsencode(tempfile.gettempdir())) < 70  # a socket's path has 108 bytes
        return Path(tempfile.mkdtemp(prefix="sweeper-", dir=None if short else "/tmp"))
    except OSError as error:
        raise cannot_write(Path(error.filename or "a temporary folder"), error) from error


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    return False
