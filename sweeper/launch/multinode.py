"""Several nodes, with no disk in common.

The same command runs on each. The one that can listen on the endpoint leads: it holds the plan
and writes the results. The others start and stop their torchrun when it says so.
"""

import queue
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace

import psutil

import sweeper
from sweeper.channel import Channel, Message
from sweeper.errors import ConfigError, RunError
from sweeper.launch.diagnose import RankState
from sweeper.launch.group import GroupSpec, NodeSetup
from sweeper.launch.torchrun import Torchrun
from sweeper.plan.placement import Cluster

_BEAT = 0.5  # seconds between signs of life


class Link:
    """A channel to another node, which counts as lost after `patience` seconds of silence."""

    def __init__(self, channel: Channel, name: str, patience: float) -> None:
        self.name = name
        self.inbox: queue.Queue[Message] = queue.Queue()
        self.deliver: Callable[[Message], None] = self.inbox.put
        self.lost = threading.Event()
        self.address: str = channel.socket.getsockname()[0]  # this node's, as the other sees it
        self.send = channel.send
        self._channel = channel
        channel.socket.settimeout(patience)
        channel.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for target in (self._listen, self._beat):
            threading.Thread(target=target, daemon=True).start()

    def receive(self) -> Message:
        while True:
            with suppress(queue.Empty):
                return self.inbox.get(timeout=0.1)
            if self.inbox.empty():
                self.check()

    def check(self) -> None:
        if self.lost.is_set():
            raise RunError(f"lost contact with {self.name}")

    def close(self) -> None:
        self._channel.close()

    def _listen(self) -> None:
        for message in self._channel:
            if message["type"] == "states":
                self.inbox.put(message)
            elif message["type"] != "beat":
                self.deliver(message)
        self.lost.set()

    def _beat(self) -> None:
        while not self.lost.wait(_BEAT):
            self.send({"type": "beat"})


class RemoteTorchrun:
    """A follower's Torchrun, as the leader sees it."""

    def __init__(self, link: Link, spec: GroupSpec, emit: Callable[[Message], None]) -> None:
        self._link = link
        link.deliver = emit
        link.send({"type": "start", "spec": asdict(spec)})

    def send(self, message: Message) -> None:
        self._link.send({"type": "task", "task": message})

    def examine(self) -> list[RankState]:
        self._link.send({"type": "examine"})
        return [RankState(**state) for state in self._link.receive()["states"]]

    def stop(self) -> None:
        self._link.send({"type": "stop"})
        with suppress(RunError):
            self._link.receive()  # nothing of this group's comes after the answer


def try_to_lead(cluster: Cluster) -> socket.socket | None:
    """A socket that listens on the endpoint, if that is this node's and no other has taken it."""
    try:
        family, _, _, _, address = socket.getaddrinfo(cluster.host, 0, type=socket.SOCK_STREAM)[0]
    except OSError as error:
        raise ConfigError(f"rdzv_endpoint: cannot find {cluster.host}: {error.strerror}") from error
    with suppress(OSError):
        socket.create_server(address, family=family).close()  # fails unless the host is this one
        return listen(cluster.host, cluster.port, family)
    return None


def listen(host: str, port: int, family: socket.AddressFamily) -> socket.socket:
    """Listen on `host` if it is an address. A name may mean loopback here only: listen on all."""
    try:
        socket.inet_pton(family, host)
    except OSError:
        host = host if host == "localhost" else ""
    return socket.create_server((host, port), family=family)


def welcome(
    listener: socket.socket, cluster: Cluster, fingerprint: str, timeout: float, out: str
) -> list[Link]:
    """Wait for the other nodes. `fingerprint` stands for the points that this node has planned."""
    links: list[Link] = []
    deadline = time.monotonic() + _wait_to_meet(timeout)
    while len(links) < cluster.nnodes - 1:
        listener.settimeout(max(deadline - time.monotonic(), 0.01))
        try:
            connection, (address, *_) = listener.accept()
        except TimeoutError:
            raise RunError(
                f"only {len(links) + 1} of {cluster.nnodes} nodes came to {cluster.endpoint}: "
                "start the same command on each"
            ) from None
        connection.settimeout(5)
        channel = Channel(connection)
        hello = next(iter(channel), None)
        if not isinstance(hello, dict) or hello.get("type") != "join":
            channel.close()
        elif hello["version"] != sweeper.__version__ or hello["points"] not in ("", fingerprint):
            problem = (
                f"{hello['host']} has another command, config or sweeper than the leading node"
            )
            channel.send({"type": "refused", "reason": problem})
            raise ConfigError(problem)
        else:
            rank, patience = len(links) + 1, min(max(timeout / 2, 2), 30)
            channel.send({"type": "seat", "rank": rank, "patience": patience, "out": out})
            links.append(Link(channel, f"node {rank} ({hello['host']}, {address})", patience))
    return links


def join(cluster: Cluster, fingerprint: str, timeout: float) -> tuple[Link, Message]:
    """Reach the leader. Returns the link, and the seat that it gives this node."""
    deadline = time.monotonic() + _wait_to_meet(timeout)
    hello = {"version": sweeper.__version__, "points": fingerprint, "host": socket.gethostname()}
    while time.monotonic() < deadline:
        with suppress(OSError):
            channel = Channel(socket.create_connection((cluster.host, cluster.port), timeout=5))
            channel.socket.settimeout(max(deadline - time.monotonic(), 1))
            channel.send({"type": "join", **hello})
            answer = next(iter(channel), None)
            if isinstance(answer, dict) and answer.get("type") == "refused":
                raise ConfigError(answer["reason"])
            if isinstance(answer, dict) and answer.get("type") == "seat":
                name = f"the leading node ({cluster.endpoint})"
                return Link(channel, name, answer["patience"]), answer
            channel.close()
        time.sleep(0.2)
    raise RunError(f"no sweeper answers at {cluster.endpoint}: start the same command on that node")


def follow(link: Link, node: NodeSetup, cluster: Cluster) -> Message:
    """Do as the leader says until it finishes, and return its last message."""
    torchrun: Torchrun | None = None
    try:
        while (order := link.receive())["type"] != "finish":
            if order["type"] == "start":
                spec = replace(GroupSpec(**order["spec"]), master_addr=cluster.host)
                torchrun = Torchrun(spec, node, link.send)
                continue
            assert torchrun
            if order["type"] == "task":
                torchrun.send(order["task"])
            elif order["type"] == "examine":
                link.send({"type": "states", "states": list(map(asdict, torchrun.examine()))})
            else:
                torchrun.stop()
                torchrun = None
                link.send({"type": "states", "states": []})
        return order
    finally:
        if torchrun:
            torchrun.stop()
        link.close()


def interface_env(link: Link, environ: dict[str, str]) -> dict[str, str]:
    """Points gloo at the interface that reaches the other nodes, unless the user has chosen one."""
    for name, addresses in psutil.net_if_addrs().items():
        if any(one.address == link.address for one in addresses):
            return {"GLOO_SOCKET_IFNAME": environ.get("GLOO_SOCKET_IFNAME", name)}
    return {}


def _wait_to_meet(timeout: float) -> float:
    return max(timeout, 30)  # nodes start at different speeds, however short the timeout
