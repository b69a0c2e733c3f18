"""The supervisor's control socket: where shims, workers' hooks and the user's commands call."""

from __future__ import annotations

import asyncio
import os
import time
from contextlib import suppress
from typing import Protocol

from ..core.outcome import REQUESTS
from ..rpc.protocol import encode
from ..state import control
from ..state.spool import Spool
from ..system.condition import Condition
from .attempt import Attempt
from .rank import PATIENCE, Rank

MAX_DUMP = 256 << 10


class Supervisor(Protocol):
    attempt: Attempt | None
    changes: Condition
    spool: Spool

    def ask_to_stop(self, word: str) -> None: ...


async def attend(
    supervisor: Supervisor, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with suppress(OSError, EOFError, ValueError, IndexError):
        pid, user = control.peer(writer.get_extra_info("socket"))
        if user in (os.getuid(), 0):
            word, *details = (await reader.readline()).decode().split()
            answer = await _serve(supervisor, pid, word, [int(d) for d in details], reader)
            writer.write(encode(answer))
    writer.close()


async def _serve(
    supervisor: Supervisor, pid: int, word: str, details: list[int], reader: asyncio.StreamReader
) -> object:
    attempt = supervisor.attempt
    if attempt and pid == os.getpid() and word in ("worker", *PATIENCE):
        pid = attempt.ranks[details[0]].pid or 0  # Older gVisor gives our own as the caller's.
    if word in REQUESTS:
        supervisor.ask_to_stop(word)
    elif word == "watch":
        await reader.read()
    elif word == "stacks":
        return {"stacks": await attempt.stacks() if attempt else []}
    elif attempt and word == "shim":
        entries = (await reader.readexactly(details[0])).split(b"\0")
        pairs = (os.fsdecode(entry).partition("=") for entry in entries if entry)
        await attempt.admit({name: value for name, _, value in pairs})
        await reader.read()
    elif attempt and word == "worker":
        attempt.ranks[details[0]].attached(pid)
        await _collect_dumps(attempt.ranks[details[0]], reader)
    elif attempt and word in PATIENCE:
        attempt.ranks[details[0]].told(pid, word, (await reader.read()).decode(errors="replace"))
        supervisor.changes.notify()
    return {
        "pid": os.getpid(),
        "ranks": [rank.status for rank in attempt.ranks] if attempt else [],
        "dropped": supervisor.spool.dropped,
    }


async def _collect_dumps(rank: Rank, reader: asyncio.StreamReader) -> None:
    while data := await reader.read(1 << 16):
        rank.dump = (rank.dump + data)[-MAX_DUMP:]
        rank.dumped_at = time.monotonic()
