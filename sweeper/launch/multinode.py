"""Several nodes, with no disk in common.

The same command runs on each. The one that can listen on the endpoint leads: it holds the plan
and writes the results. The others start and stop their torchrun when it says so.
"""

import os
import queue
import socket
import threading
import time
from contextlib import suppress
from dataclasses import replace

import psutil

import sweeper
from sweeper import protocol
from sweeper.config.placement import Cluster
from sweeper.errors import ConfigError, RunError
from sweeper.launch.group import NodeSetup
from sweeper.launch.torchrun import Torchrun
from sweeper.masking import Mask
from sweeper.protocol import Channel, Emit, Message, Order, RankState, RankStates, StartGroup

_BEAT = 0.5  # seconds between signs of life
_MEETING = 30  # seconds at the least: nodes start at different speeds, however short the timeout


class Link:
    """A channel to another node, which counts as lost after `patience` seconds of silence.

    Those are counted in beats, so that a job is not lost by being suspended on all its nodes.
    """

    def __init__(self, channel: Channel, name: str, patience: float) -> None:
        self.name = name
        self.inbox: queue.Queue[Message] = queue.Queue()
        self.deliver: Emit = self.inbox.put
        self.lost = threading.Event()
        self.address: str = channel.socket.getsockname()[0]  # this node's, as the other sees it
        self._channel, self.send, self.close = channel, channel.send, channel.close
        self._patience, self._silence = patience, 0.0
        channel.socket.settimeout(None)
        channel.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for target in (self._listen, self._beat, self._count_silence):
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

    def _listen(self) -> None:
        for message in self._channel:
            self._silence = 0.0
            if isinstance(message, RankStates | protocol.LastLines):
                self.inbox.put(message)
            elif message != Order("keep alive"):
                self.deliver(message)
        self.lost.set()

    def _beat(self) -> None:
        while not self.lost.wait(_BEAT):
            self.send(Order("keep alive"))

    def _count_silence(self) -> None:
        while not self.lost.wait(_BEAT):
            self._silence += _BEAT
            if self._silence > self._patience:
                self.close()  # which wakes the threads that read and send


class RemoteTorchrun:
    """A follower's Torchrun, as the leader sees it."""

    def __init__(self, link: Link, group: StartGroup, emit: Emit) -> None:
        self._link, self.send, link.deliver = link, link.send, emit
        link.send(group)

    def examine(self) -> list[RankState]:
        self.send(Order("examine the ranks"))
        answer = self._link.receive()
        assert isinstance(answer, RankStates)
        return answer.states

    def last_lines(self, rank: int, point: str) -> list[str]:
        self.send(protocol.AskLastLines(rank, point))
        with suppress(RunError):  # the row must not be lost with the node
            answer = self._link.receive()
            assert isinstance(answer, protocol.LastLines)
            return answer.lines
        return []

    def stop(self) -> None:
        self.send(Order("stop the group"))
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
    deadline = time.monotonic() + max(timeout, _MEETING)
    while len(links) < cluster.nnodes - 1:
        listener.settimeout(max(deadline - time.monotonic(), 0.01))
        try:
            connection, (address, *_) = listener.accept()
        except TimeoutError:
            came = f"only {len(links) + 1} of {cluster.nnodes} nodes came to {cluster.endpoint}"
            raise RunError(f"{came}: start the same command on each") from None
        connection.settimeout(5)
        channel = Channel(connection)
        hello = next(iter(channel), None)
        if not isinstance(hello, protocol.Join):
            channel.close()
        elif hello.version != sweeper.__version__ or hello.points not in ("", fingerprint):
            problem = f"{hello.host} has another command, config or sweeper than the leading node"
            channel.send(protocol.Refused(problem))
            raise ConfigError(problem)
        else:
            rank, patience = len(links) + 1, min(max(timeout / 2, 2), 30)
            channel.send(protocol.Accepted(rank, patience, out))
            links.append(Link(channel, f"node {rank} ({hello.host}, {address})", patience))
    return links


def join(cluster: Cluster, fingerprint: str, timeout: float) -> tuple[Link, protocol.Accepted]:
    deadline = time.monotonic() + max(timeout, _MEETING)
    while time.monotonic() < deadline:
        with suppress(OSError):
            channel = Channel(socket.create_connection((cluster.host, cluster.port), timeout=5))
            channel.socket.settimeout(max(deadline - time.monotonic(), 1))
            channel.send(protocol.Join(sweeper.__version__, fingerprint, socket.gethostname()))
            answer = next(iter(channel), None)
            if isinstance(answer, protocol.Refused):
                raise ConfigError(answer.reason)
            if isinstance(answer, protocol.Accepted):
                name = f"the leading node ({cluster.endpoint})"
                return Link(channel, name, answer.patience), answer
            channel.close()
        time.sleep(0.2)
    raise RunError(f"no sweeper answers at {cluster.endpoint}: start the same command on that node")


def follow(link: Link, node: NodeSetup, cluster: Cluster) -> protocol.Finish:
    """Relay between the leader and this node's torchrun, until the leader finishes."""
    torchrun: Torchrun | None = None
    mask = Mask(os.environ | node.env)

    def relay(message: Message) -> None:
        """The leader does not know this node's secrets."""
        if isinstance(message, protocol.RankFailed):
            message = replace(message, result=mask.within(message.result))
        link.send(message)

    try:
        while not isinstance(order := link.receive(), protocol.Finish):
            if isinstance(order, StartGroup):
                torchrun = Torchrun(replace(order, master_addr=cluster.host), node, relay)
            elif torchrun and order == Order("examine the ranks"):
                link.send(RankStates(torchrun.examine()))
            elif torchrun and isinstance(order, protocol.AskLastLines):
                link.send(protocol.LastLines(torchrun.last_lines(order.rank, order.point)))
            elif torchrun and order == Order("stop the group"):
                torchrun.stop()
                torchrun = None
                link.send(RankStates([]))
            elif torchrun:
                torchrun.send(order)
        return order
    finally:
        if torchrun:
            torchrun.stop()
        link.close()


def interface_env(link: Link) -> dict[str, str]:
    """Points gloo at the interface that reaches the other nodes, unless the user has chosen one."""
    for name, addresses in psutil.net_if_addrs().items():
        if any(one.address == link.address for one in addresses):
            return {"GLOO_SOCKET_IFNAME": os.environ.get("GLOO_SOCKET_IFNAME", name)}
    return {}
