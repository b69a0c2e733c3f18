"""The supervisor's end of `state.control`, where the user's commands call."""

from __future__ import annotations

import asyncio
import hmac
from contextlib import suppress
from typing import Awaitable, Callable, cast

from ..rpc.protocol import encode
from ..state.control import WORDS, Answer, Word
from .fetchers import Fetchers


async def attend(
    token: str,
    serve: Callable[[Word], Awaitable[Answer]],
    fetchers: Fetchers,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    """Anyone in this network namespace can connect, such as root in a container."""
    with suppress(OSError, ValueError, asyncio.TimeoutError):
        word, given = (await asyncio.wait_for(reader.readline(), 30)).split()
        if hmac.compare_digest(given, token.encode()) and word.decode() in WORDS:
            if word == b"watch":
                with fetchers.attached():
                    await reader.read()
            else:
                writer.write(encode(await serve(cast(Word, word.decode()))))
    writer.close()
