"""The one framing, used to a node, between nodes, and in the log spool.

A frame is a marker, two lengths, a JSON head and a raw body. Bytes outside a frame, such as a login
banner, are skipped.
"""

from __future__ import annotations

import json
import struct
from typing import Any, Literal, NamedTuple, TypedDict, Union

MARKER = b"\xffddpl\x01\x00\xfe"
MAX_FRAME = 64 << 20
_PREFIX = struct.Struct("!8sII")


class Frame(NamedTuple):
    head: dict[str, Any]
    body: bytes = b""


class Reply(TypedDict):
    """An agent answers a call with any number of items, and then its result."""

    kind: Literal["item", "result"]
    value: Any


class Refused(TypedDict):
    """In place of the result."""

    kind: Literal["refusal"]
    what: str
    fix: str


Answer = Union[Reply, Refused]


def encode(head: object, body: bytes = b"") -> bytes:
    text = json.dumps(head, separators=(",", ":")).encode()
    return b"".join((_PREFIX.pack(MARKER, len(text), len(body)), text, body))


class Decoder:
    """Turns a byte stream, cut anywhere, back into frames."""

    def __init__(self, limit: int = MAX_FRAME) -> None:
        self.limit = limit
        self._buffer = bytearray()

    @property
    def pending(self) -> int:
        """How many of the bytes fed so far come after the last whole frame."""
        return len(self._buffer)

    def feed(self, data: bytes) -> list[Frame]:
        buffer = self._buffer
        buffer += data
        frames: list[Frame] = []
        while True:
            start = buffer.find(MARKER)
            if start < 0:
                del buffer[: 1 - len(MARKER)]
                return frames
            del buffer[:start]
            if len(buffer) < _PREFIX.size:
                return frames
            _, head_size, body_size = _PREFIX.unpack_from(buffer)
            middle = _PREFIX.size + head_size
            end = middle + body_size
            if len(buffer) < end <= self.limit:
                return frames
            head = _parse(buffer[_PREFIX.size : middle]) if end <= self.limit else None
            if isinstance(head, dict):
                frames.append(Frame(head, bytes(buffer[middle:end])))
                del buffer[:end]
            else:
                del buffer[:1]


def _parse(text: bytearray) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
