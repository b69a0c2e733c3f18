"""Carries messages between supervisors. Both ends first prove that they know the run's secret."""

from __future__ import annotations

import asyncio
import hmac
import os
import struct
import time
from contextlib import suppress
from typing import Callable, cast

from ..core.messages import Message
from ..rpc.connection import BROKEN, Connection
from .context import Context

REDIAL = 0.5
HANDSHAKE = 20.0  # A saturated link can take this long.
_HELLO = struct.Struct("!16sI32s")


class Links:
    """A message to a node with no connection waits, until a later one takes its place."""

    def __init__(self, context: Context, deliver: Callable[[int, Message], None]) -> None:
        self._context = context
        self._me = context.plan["index"]
        self._deliver = deliver
        self._connections: dict[int, Connection] = {}
        self._waiting: dict[int, Message] = {}
        self._sent_at: dict[int, float] = {}
        self._unanswered_since: dict[int, float] = {}
        self._diallers: dict[int, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._nonces: set[bytes] = set()

    def send(self, index: int, message: Message) -> None:
        if connection := self._connections.get(index):
            connection.send(message)
        if message["kind"] in ("ping", "roll call"):
            self._waiting[index], self._sent_at[index] = message, time.monotonic()
            self._unanswered_since.setdefault(index, time.monotonic())
            if index not in self._diallers:
                self._diallers[index] = asyncio.ensure_future(self._keep_dialling(index))

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """The caller speaks first, so a stranger gets not one byte."""
        with suppress(*BROKEN):
            hello = await asyncio.wait_for(reader.readexactly(_HELLO.size), HANDSHAKE)
            nonce, index, proof = _HELLO.unpack(hello)
            expected = self._proof("hello", nonce, index, self._me)
            if nonce not in self._nonces and hmac.compare_digest(proof, expected):
                self._nonces.add(nonce)
                writer.write(self._proof("welcome", nonce, index, self._me))
                await self._listen(index, Connection(reader, writer))
        writer.close()

    async def _keep_dialling(self, index: int) -> None:
        """TCP backs off in a long break, so a fresh connection is the quickest way back.

        The old one stays open meanwhile, since the link may only be slow.
        """
        while (now := time.monotonic()) - self._sent_at[index] < self._context.timing.overdue:
            waited = now - self._unanswered_since.get(index, now)
            if index not in self._connections or waited > self._context.timing.overdue / 2:
                task = asyncio.ensure_future(self._dial(index, self._connections.get(index)))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
            await asyncio.sleep(REDIAL)
        del self._diallers[index]

    async def _dial(self, index: int, replacing: Connection | None) -> None:
        peer, nonce = self._context.job["peers"][index], os.urandom(16)
        with suppress(*BROKEN):
            opening = asyncio.open_connection(peer["address"], peer["link_port"])
            reader, writer = await asyncio.wait_for(opening, HANDSHAKE)
            try:
                writer.write(
                    _HELLO.pack(nonce, self._me, self._proof("hello", nonce, self._me, index))
                )
                proof = await asyncio.wait_for(reader.readexactly(32), HANDSHAKE)
                genuine = hmac.compare_digest(proof, self._proof("welcome", nonce, self._me, index))
                if genuine and self._connections.get(index) in (replacing, None):
                    if replacing:
                        replacing.close()
                    connection = self._connections[index] = Connection(reader, writer)
                    connection.send(self._waiting[index])
                    self._unanswered_since[index] = time.monotonic()
                    await self._listen(index, connection)
            finally:
                writer.close()

    async def _listen(self, index: int, connection: Connection) -> None:
        try:
            while True:
                for message in await connection.receive(self._context.timing.lease):
                    self._connections[index] = connection
                    self._unanswered_since.pop(index, None)
                    self._deliver(index, cast(Message, message))
        finally:
            if self._connections.get(index) is connection:
                del self._connections[index]

    def _proof(self, word: str, nonce: bytes, caller: int, callee: int) -> bytes:
        text = f"{word} {caller} {callee} ".encode() + nonce
        return hmac.digest(self._context.secret, text, "sha256")
