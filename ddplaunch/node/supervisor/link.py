"""The line between a supervisor and the head.

Each side sends its whole present state, an `Order` down and a `Report` up, whenever that changes
and after every reconnection. So nothing is lost in a break, and nothing needs acknowledging.
"""

from __future__ import annotations

import asyncio
import hmac
import os
import struct
import time
from contextlib import suppress
from typing import Callable, Literal, TypedDict

from ..core.outcome import End, Stack, Verdict
from ..core.plan import Lineup
from ..rpc.connection import BROKEN, Connection
from ..system.condition import Condition
from .context import Context

_HELLO = struct.Struct("!16sI32s")


class Order(TypedDict):
    lineup: Lineup
    phase: Literal["run", "stop", "kill", "end"]
    stacks: bool  # Take them before stopping.
    lost: list[int]  # The peers that the head has given up.
    verdict: Verdict | None


class Report(TypedDict):
    attempt: int  # The last one that this node has acted on.
    started: bool
    busy: bool
    ends: list[End]
    stacks: list[Stack]
    request: str  # One of `REQUESTS`.
    done: bool  # It has the verdict.


async def dial(context: Context, index: int) -> Connection:
    me, peer = context.plan["index"], context.job["peers"][index]
    address = "127.0.0.1" if index == me else peer["address"]
    reader, writer = await asyncio.wait_for(asyncio.open_connection(address, peer["link_port"]), 1)
    try:
        nonce = os.urandom(16)
        writer.write(_HELLO.pack(nonce, me, _proof(context, "hello", nonce, me, index)))
        proof = await asyncio.wait_for(reader.readexactly(32), context.overdue)
        if not hmac.compare_digest(proof, _proof(context, "welcome", nonce, me, index)):
            raise ConnectionRefusedError
    except BaseException:
        writer.close()
        raise
    return Connection(reader, writer)


async def answer(
    context: Context, seen: set[bytes], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> int:
    """The caller's index. The caller speaks first, so a stranger gets not one byte."""
    nonce, index, proof = _HELLO.unpack(await asyncio.wait_for(reader.readexactly(_HELLO.size), 5))
    me = context.plan["index"]
    if nonce in seen or not hmac.compare_digest(proof, _proof(context, "hello", nonce, index, me)):
        raise ConnectionRefusedError
    seen.add(nonce)
    writer.write(_proof(context, "welcome", nonce, index, me))
    return int(index)


def _proof(context: Context, word: str, nonce: bytes, caller: int, callee: int) -> bytes:
    return hmac.digest(context.secret, f"{word} {caller} {callee} ".encode() + nonce, "sha256")


class Uplink:
    """A supervisor's end of its line to the head, dialled again whenever it breaks."""

    def __init__(self, context: Context, changes: Condition) -> None:
        self.order: Order | None = None
        self.last_output_at: Callable[[], float] = time.monotonic  # When a rank here last printed.
        # When we sent the last ping that was answered. The head got it later, so our lease always
        # runs out before the head takes us for lost.
        self._heard = time.monotonic()
        self._context = context
        self._changes = changes
        self._line: Connection | None = None
        self._report: Report | None = None

    @property
    def unheard(self) -> float:
        return time.monotonic() - self._heard

    def report(self, report: Report) -> None:
        if report != self._report:
            self._report = report
            self._ping(report)

    async def keep(self) -> None:
        while True:
            with suppress(*BROKEN):
                self._line = line = await dial(self._context, 0)
                try:
                    await self._listen(line)
                finally:
                    self._line = None
                    line.close()
            await asyncio.sleep(0.2)

    async def _listen(self, line: Connection) -> None:
        self._ping(self._report)
        pinged = answered = time.monotonic()
        while (now := time.monotonic()) - answered < self._context.overdue:
            if now - pinged >= self._context.beat:
                pinged = now
                self._ping(None)
            with suppress(asyncio.TimeoutError):
                messages = await line.receive(pinged + self._context.beat - now)
                answered = time.monotonic()
                for message in messages:
                    self._heard = message.get("pong", self._heard)
                    if "order" in message:
                        self.order = message["order"]
                        self._changes.notify()

    def _ping(self, report: Report | None) -> None:
        if self._line:
            self._line.send(
                {"ping": time.monotonic(), "spoke": self.last_output_at(), "report": report}
            )
