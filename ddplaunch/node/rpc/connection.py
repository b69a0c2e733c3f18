"""Messages over a stream, for the processes that run an event loop."""

from __future__ import annotations

import asyncio
from typing import Any

from .protocol import Decoder, encode

BROKEN = (OSError, EOFError, asyncio.TimeoutError)


class Connection:
    """Each message is the head of one frame."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._decoder = Decoder()

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(encode(message))

    async def receive(self, timeout: float) -> list[dict[str, Any]]:
        data = await asyncio.wait_for(self._reader.read(1 << 16), timeout)
        if not data:
            raise EOFError
        return [frame.head for frame in self._decoder.feed(data)]

    def close(self) -> None:
        self._writer.close()
