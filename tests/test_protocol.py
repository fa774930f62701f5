"""Messages over a real socket, and heartbeats in a real file."""

import math
import socket

import pytest

from sweeper import protocol
from sweeper.protocol import Channel, Heartbeat, HeartbeatFile
from tests.planning import plan


@pytest.fixture
def channels():
    ends = [Channel(end) for end in socket.socketpair()]
    yield ends
    for end in ends:
        end.close()


def test_messages_arrive_as_their_types(channels):
    made, (sender, receiver) = plan("scenario=decode"), channels
    messages = [
        protocol.RunCase(made.jobs[0], made.cases[0], ["copy"]),
        protocol.Ceiling("copy", math.inf),
        protocol.RankStates([protocol.RankState(1, "p", "timing", True, -11, "a\nb")]),
        protocol.CaseDone(),
    ]
    for message in messages:
        sender.send(message)
    sender.socket.shutdown(socket.SHUT_WR)
    assert list(receiver) == messages


@pytest.mark.parametrize(
    "line", ["GET /", "[]", '{"type": "other"}', '{"type": "hello", "pid": "x"}']
)
def test_what_is_no_message_ends_the_messages(line, channels):
    sender, receiver = channels
    sender.send(protocol.Hello(0, 1))
    sender.socket.sendall(f"{line}\n".encode())
    sender.send(protocol.CaseDone())
    assert list(receiver) == [protocol.Hello(0, 1)]


def test_a_heartbeat_is_seen_through_another_mapping(tmp_path):
    rank, parent = HeartbeatFile(tmp_path / "beat"), HeartbeatFile(tmp_path / "beat")
    assert parent.read() == Heartbeat()
    rank.write(beat := Heartbeat(12.5, "0123456789abcdef", "warming up"))
    assert parent.read() == beat
