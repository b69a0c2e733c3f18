"""Turns the raw bytes of one stream, cut anywhere, into whole lines and a progress bar."""

from __future__ import annotations

import codecs
import re
import tempfile
from collections.abc import Iterator
from typing import IO

IN_MEMORY = 1 << 18  # A longer unfinished line waits on disk.
_OVERWRITTEN = re.compile(rb"^.*\r(?=[^\r\n])", re.MULTILINE)
# tqdm draws a nested bar by going down some lines and then up again.
_NESTED = re.compile(rb"(\n+)\r([^\n\x1b]*(?:\x1b\[[0-9;]*m[^\n\x1b]*)*)(?:\x1b\[A)+")


class Lines:
    def __init__(self) -> None:
        self.is_bar = False  # Whether the unfinished line has been drawn over.
        self._open = b""
        self._nested: dict[int, bytes] = {}
        self._overflow: IO[bytes] | None = None

    @property
    def unfinished(self) -> list[str]:
        rows = [self._open[:500], *(self._nested[depth] for depth in sorted(self._nested))]
        return [row.decode(errors="replace").rstrip() for row in rows if row.strip()]

    def feed(self, data: bytes) -> Iterator[str]:
        """Pieces of text which together are whole lines. Empty `data` ends the stream."""
        if not data:
            self._nested.clear()
            data = b"\n" if self._open.strip(b"\r") or self._overflow else b""
        data = self._open + data
        if b"\r" in data:
            data = _NESTED.sub(self._keep_nested, data)
        whole, newline, rest = data.rpartition(b"\n")
        self._open = _visible(rest)
        self.is_bar = self._open != rest or (self.is_bar and not newline)
        if newline:
            yield from self._decode(_visible(whole) + newline)
        if len(self._open) > IN_MEMORY:
            try:
                self._overflow = self._overflow or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                self._open = self._open[self._overflow.write(self._open) :]
            except OSError:  # The disk is full, so the line is broken here.
                line, self._open = self._open, b""
                yield from self._decode(line + b"\n")

    def _decode(self, whole: bytes) -> Iterator[str]:
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        if self._overflow:
            overflow, self._overflow = self._overflow, None
            with overflow:
                overflow.seek(0)
                while piece := overflow.read(IN_MEMORY):
                    yield decode(piece)
        yield decode(whole, True)

    def _keep_nested(self, match: re.Match[bytes]) -> bytes:
        self._nested[len(match[1])] = match[2][:500]
        return b""


def _visible(text: bytes) -> bytes:
    return _OVERWRITTEN.sub(b"", text) if b"\r" in text else text
