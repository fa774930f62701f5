"""One node's torchrun and its ranks: starts them, passes messages, and tells how each ended."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from sweeper import protocol
from sweeper.launch.group import NodeSetup, command, environment
from sweeper.launch.torchrun_patches import exit_codes
from sweeper.protocol import Channel, Emit, Heartbeat, HeartbeatFile, Message, RankState, StartGroup
from sweeper.results.store import writing
from sweeper.timeout_clock import TimeoutClock

_START_UP = 300  # seconds for a rank to get ready, on the slowest shared file system


class Torchrun:
    """`emit` gets the ranks' messages, and RankLost when one is dead or late.

    `store` is the descriptor of the socket for the rendezvous, on the node that leads.
    """

    def __init__(self, group: StartGroup, node: NodeSetup, emit: Emit, store: int = -1) -> None:
        self._nproc, self._emit = group.job.nproc, emit
        self._first = node.node_rank * self._nproc  # of this node's ranks
        self._channels: dict[int, Channel] = {}
        self._pids: dict[int, int] = {}
        self._gone: list[int] = []  # local ranks, in the order that they hung up
        self._when_late: list[Heartbeat] = []  # the ranks' heartbeats as a deadline passed
        self._stopped = threading.Event()

        with writing("a temporary folder"):
            short = len(os.fsencode(tempfile.gettempdir())) < 70  # a socket's path has 108 bytes
            self._scratch = Path(tempfile.mkdtemp(prefix="sweeper-", dir=None if short else "/tmp"))
        logs, self._log = node.logs, node.torchrun_log
        with writing(f"{logs} or {self._scratch}", on_failure=lambda: shutil.rmtree(self._scratch)):
            files = (self._scratch / f"heartbeat{rank}" for rank in range(self._nproc))
            self._heartbeats = list(map(HeartbeatFile, files))
            for file in self._heartbeats:
                file.write(Heartbeat(_START_UP))
            self._clock = TimeoutClock(self._scratch / "clock")
            self._listener = socket.create_server(f"{self._scratch}/socket", family=socket.AF_UNIX)
            logs.mkdir(parents=True, exist_ok=True)
            with self._log.open("ab") as log:  # for a keeper that cannot start
                self._process = subprocess.Popen(
                    command(group, node, self._scratch, store),
                    cwd=node.cwd,
                    env=environment(group.job, node),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    bufsize=0,
                    stderr=log,
                    pass_fds=[store] if store >= 0 else [],
                    start_new_session=True,
                )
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
        beats = self._when_late if self._when_late and not deaths else self._read_heartbeats()
        stacks = map(self._stack, range(self._nproc))
        return [
            RankState(self._first + i, beat.point, beat.phase, i in deaths, deaths.get(i), stack)
            for i, (beat, stack) in enumerate(zip(beats, stacks, strict=True))
        ]

    def last_lines(self, rank: int, point: str) -> list[str]:
        """What one of this node's ranks has printed in the turns of `point`."""
        keeper = self._process
        assert keeper.stdin and keeper.stdout
        keeper.send_signal(signal.SIGCONT)
        with suppress(BrokenPipeError):
            keeper.stdin.write(f"output{rank - self._first} {point}\n".encode())
        return list(json.loads(keeper.stdout.readline() or "[]"))

    def stop(self) -> None:
        """End torchrun, the ranks and all they started, and wait until their memory is free."""
        self._stopped.set()
        self._process.send_signal(signal.SIGCONT)
        self._process.communicate(b"\n")  # the keeper does it, and saves the logs' last lines
        self._watcher.join()
        self._listener.close()
        for channel in self._channels.values():
            channel.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def log_tail(self) -> str:
        """The end of torchrun's own log."""
        return self._log.read_bytes()[-1000:].decode(errors="replace").strip()

    def _watch(self) -> None:
        self._listener.settimeout(0.1)
        while not self._stopped.wait(0 if len(self._channels) < self._nproc else 0.1):
            if len(self._channels) < self._nproc:
                self._accept()
            now, heartbeats = self._clock.tick(), self._read_heartbeats()
            if any(heartbeat.deadline < now for heartbeat in heartbeats):
                self._ask_for_stacks()  # at once: a call that is merely slow may be about to end
                self._when_late = heartbeats
            if self._when_late or self._process.poll() is not None or exit_codes(self._scratch):
                self._emit(protocol.RankLost())
                return

    def _accept(self) -> None:
        with suppress(TimeoutError, StopIteration):
            channel = Channel(self._listener.accept()[0])
            hello = next(iter(channel))
            assert isinstance(hello, protocol.Hello)
            self._pids[hello.local_rank], self._channels[hello.local_rank] = hello.pid, channel
            threading.Thread(target=self._relay, args=[hello.local_rank], daemon=True).start()

    def _relay(self, local_rank: int) -> None:
        for message in self._channels[local_rank]:
            self._emit(message)
        self._gone.append(local_rank)
        if not self._stopped.is_set():
            self._emit(protocol.RankLost())

    def _deaths(self) -> dict[int, int | None]:
        """The exit status of the first rank to die, and of those that died the same way."""
        deadline = time.monotonic() + 5
        while self._process.poll() is None:
            by_pid = exit_codes(self._scratch)
            # A dead rank does not hang up while a child that it forked holds its socket.
            silent = [rank for rank, pid in self._alive().items() if pid in by_pid]
            codes = {rank: by_pid.get(self._pids[rank]) for rank in [*silent, *self._gone]}
            if None not in codes.values() or time.monotonic() > deadline:
                first = next(iter(codes.values()), None)
                return {rank: code for rank, code in codes.items() if code == first}
            time.sleep(0.02)
        return dict.fromkeys(range(self._nproc))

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
