"""Talking to a running supervisor on its own node: a word and the token in, one frame out.

The words never change, so that any release can stop a run that an earlier one started.
"""

from __future__ import annotations

import os
import socket
import time
from contextlib import suppress
from typing import Literal, TypedDict, cast, get_args

from ..core.outcome import Stack
from ..rpc.protocol import Decoder
from ..system.sockets import caller
from .journal import State
from .layout import Layout

# "watch" gets no answer: the connection ends with the supervisor.
Word = Literal[
    "status",
    "stacks",
    "sample",
    "watch",
    "stop",
    "replace",
    "kill",
    "head-gone",
    "all-stopped",
    "fetching",
    "fetched",
    "not-fetched",
]
WORDS = get_args(Word)
PATIENCE = 5.0
RESTORING = 2.0  # A supervisor writes its folder again soon after it has been deleted.


class RankStatus(TypedDict):
    rank: int
    local_rank: int
    pid: int | None
    state: str  # starting, running, breakpoint, stopped (by SIGSTOP) or exited
    code: int | None
    silent: float


class Stop(TypedDict):
    """A breakpoint at which a rank waits."""

    rank: int
    place: str
    ticket: str  # The address of its debugger, and the secret that opens it.


class Samples(TypedDict):
    rank: int
    dumps: dict[str, int]  # How often each stack was seen.


class Answer(TypedDict, total=False):
    """Empty if the supervisor is there, but has not answered."""

    pid: int
    ranks: list[RankStatus]
    activity: str  # With `launch`: in its "script", or "waiting" for the other nodes' scripts.
    breakpoints: list[Stop]
    dropped: int
    silences: dict[str, float]  # The nodes that it does not hear, and for how long.
    waits_for: Literal["nodes", "disk"]  # All that keeps it, once its ranks have ended.
    state: State  # To "status".
    stacks: list[Stack]  # To "stacks".
    samples: list[Samples]  # To "sample": about a second of them.


def connect(layout: Layout, word: Word | None) -> socket.socket | None:
    """None once the run has ended on this node."""
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(PATIENCE)
    with suppress(ConnectionError):
        with suppress(BlockingIOError):  # A full backlog: stuck, but there.
            connection.connect("\0" + layout.control)
            if caller(connection)[1] != os.getuid():
                raise ConnectionRefusedError
            if word:
                connection.sendall(f"{word} {_token(layout)}\n".encode())
        return connection
    connection.close()
    return None


def ask(layout: Layout, word: Word) -> Answer | None:
    """None once the run has ended on this node."""
    connection = connect(layout, word)
    if not connection:
        return None
    with connection, suppress(OSError):
        decoder = Decoder()
        while data := connection.recv(1 << 16):
            for frame in decoder.feed(data):
                return cast(Answer, frame.head)
    return {}


def is_running(layout: Layout) -> bool:
    connection = connect(layout, None)
    if connection:
        connection.close()
    return connection is not None


def _token(layout: Layout) -> str:
    """Empty for a run of release 0.1.0, which has a journal and no token."""
    deadline = time.monotonic() + RESTORING
    while not os.path.exists(layout.journal) and time.monotonic() < deadline:
        time.sleep(0.05)
    with suppress(OSError), open(layout.token) as file:
        return file.read()
    return ""
