"""The socket between a relay and the run that it serves. The relay ends when that is closed."""

from __future__ import annotations

import os
import time
from typing import Callable, Literal, TypedDict, cast

from ..rpc.protocol import Answer, Decoder, encode
from ..rpc.session import Session
from ..state.layout import Layout
from ..system import processes
from . import handoff_socket, keys

NAME = "relay"  # In `Session.sockets`.
PATIENCE = 3.0
FOR_GOOD = float("inf")


class Fault(TypedDict):
    """A relay sends this unasked. Its other messages are each a `protocol.Answer`."""

    kind: Literal["fault"]
    what: str
    since: float


def watch(session: Session, ports: list[list[int]], fail: Callable[[str, float], None]) -> None:
    """For the supervisor. `fail` gets each fault, and when the newest broken connection began.

    That time is `FOR_GOOD` once the relay has ended, since no report can then reach the head.
    """
    import asyncio

    if not (channel := session.sockets.get(NAME)):
        return
    loop, decoder = asyncio.get_running_loop(), Decoder()

    def read_faults() -> None:
        try:
            data = channel.recv(1 << 16)
        except ConnectionError:
            data = b""
        if not data:
            loop.remove_reader(channel)
            fail(f"the relay on {session.settings['name']} has ended", FOR_GOOD)
        for head, _ in decoder.feed(data):
            message = cast("Answer | Fault", head)
            if message["kind"] == "fault":
                fail(message["what"], message["since"])

    loop.add_reader(channel, read_faults)
    try:
        channel.sendall(encode({"do": "serve", "with": [os.getppid(), ports]}))
    except ConnectionError:
        read_faults()


def await_relay_exit(where: Layout) -> None:
    """Once the channel is closed: return when the relay has gone, with its ports and its key."""
    pid = handoff_socket.relay_pid(where)
    if relay := pid and processes.identify(pid):
        deadline = time.monotonic() + PATIENCE
        while processes.alive(relay) and time.monotonic() < deadline:
            time.sleep(0.005)
        processes.kill(lambda: [relay] if processes.alive(relay) else [])
    keys.revoke(where.key)
