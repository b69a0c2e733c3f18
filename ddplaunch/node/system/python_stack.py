"""Reads the stack of another Python process's main thread from its memory.

The process is neither stopped nor signalled, so its stack can change in the middle of a read.
`in_job/interpreter.py` writes the description of its interpreter, which may be another release.
"""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterator
from functools import lru_cache, reduce
from typing import Any, NamedTuple

MOST_FRAMES = 100
_MOST_CHARACTERS = 500  # Of a name, as in faulthandler.
_MOST_TABLE_BYTES = 1 << 24
_WALKS_IF_STILL, _WALKS_IF_BUSY, _TRIES = 3, 6, 100
_RESUMABLE = 0x20 | 0x80 | 0x200  # The flags of a generator, a coroutine and an async generator.
# Frames that Python hides: under a call from C in 3.12, and under a constructor from 3.13.
_HIDDEN = {("<shim>", "<interpreter trampoline>"), ("__init__", "__init__")}
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f]")
_WORD, _INT = struct.Struct("<Q").unpack_from, struct.Struct("<i").unpack_from


class _Torn(Exception):
    """What was read makes no sense, so it changed meanwhile."""


class _Frame(NamedTuple):
    address: int
    caller: int
    code: int
    position: int


class _Code(NamedTuple):
    file: str
    name: str
    first_line: int
    line_table: bytes
    resumable: bool


def read(memory: int, description: dict[str, Any]) -> str:
    """The stack in faulthandler's format, or "" if there is none. `memory` is /proc/PID/mem."""
    process = _Process(memory, description)
    by_root: dict[int, list[list[_Frame]]] = {}
    for tries in range(1, _TRIES + 1):
        try:
            frames = process.frames()
            # A torn walk can end early, so compare only those that reach the same frame.
            root = 0 if frames[-1].caller else frames[-1].address
            walks = by_root.setdefault(root, [])
            walks.append(frames)
            if len(walks) == _WALKS_IF_BUSY or tries == walks.count(frames) == _WALKS_IF_STILL:
                return process.text(reduce(_unchanged, by_root.pop(root)))
        except (_Torn, OSError, OverflowError, ValueError, LookupError, struct.error):
            continue
    return ""


def _unchanged(first: list[_Frame], second: list[_Frame]) -> list[_Frame]:
    """The frames that two walks agree on. The innermost of them may have moved on.

    One walk alone can join a frame that has just returned to the next call of its caller.
    Comparing several leaves out the calls that are too short to be seen by all of them.
    """
    places = {frame[:3]: index for index, frame in enumerate(second)}
    for index, frame in enumerate(first):
        place = places.get(frame[:3])
        if place is not None:
            callers = zip(first[index + 1 :], second[place + 1 :])
            if all(before == after for before, after in callers):
                return first[index:]
    raise _Torn


class _Process:
    def __init__(self, memory: int, description: dict[str, Any]) -> None:
        self.memory, self.at = memory, description
        self.version = tuple(description["version"])

    def frames(self) -> list[_Frame]:
        """Innermost first. This is done quickly, and names are left for later."""
        at = self.at
        frames: dict[int, _Frame] = {}
        caller, code, position = at["frame_caller"], at["frame_code"], at["frame_position"]
        size = max(caller, code, position) + 8
        are_objects = self.version < (3, 11)
        unpack = _INT if are_objects else _WORD
        address = at["thread"]
        for offset in at["path_to_frame"]:
            (address,) = _WORD(os.pread(self.memory, 8, address + offset))
        # The interpreter may put two frames of its own before each call.
        while address and len(frames) < 3 * (MOST_FRAMES + 1):
            raw = os.pread(self.memory, size, address)
            # An object's count of references comes before its type, and is 0 once it is freed.
            if address in frames or (are_objects and not _WORD(raw, at["type"] - 8)[0]):
                raise _Torn
            (called_by,) = _WORD(raw, caller)
            untagged = _WORD(raw, code)[0] & ~7
            frames[address] = _Frame(address, called_by, untagged, unpack(raw, position)[0])
            address = called_by
        return list(frames.values())

    def text(self, frames: list[_Frame]) -> str:
        codes: dict[int, _Code] = {}
        lines: list[str] = []
        for frame in frames:
            if frame.code == self.at["none"]:  # From 3.13, this marks a call from C.
                continue
            if frame.code not in codes:
                codes[frame.code] = self.code(frame.code)
            code = codes[frame.code]
            if code.resumable and not frame.caller:  # It has yielded, and forgotten its caller.
                raise _Torn
            if (code.file, code.name) in _HIDDEN:
                continue
            if len(lines) == MOST_FRAMES:
                lines.append("  ...\n")
                break
            line = _line(self.version, code.line_table, code.first_line, self.offset(frame))
            lines.append(f'  File "{code.file}", line {line} in {code.name}\n')
        return "".join(["Stack (most recent call first):\n", *lines]) if lines else ""

    def offset(self, frame: _Frame) -> int:
        """Of the frame's instruction within its code, in bytes."""
        if self.version >= (3, 11):
            return frame.position - frame.code - int(self.at["code_instructions"])
        return frame.position * 2 if self.version == (3, 10) else frame.position

    def code(self, address: int) -> _Code:
        at = self.at
        raw = os.pread(self.memory, at["code_instructions"], address)
        if _WORD(raw, at["type"])[0] != at["code_type"]:
            raise _Torn
        return _Code(
            self.name(_WORD(raw, at["code_file"])[0]),
            self.name(_WORD(raw, at["code_name"])[0]),
            _INT(raw, at["code_first_line"])[0],
            self.line_table(_WORD(raw, at["code_lines"])[0]),
            bool(_INT(raw, at["code_flags"])[0] & _RESUMABLE),
        )

    def name(self, address: int) -> str:
        at = self.at
        raw = os.pread(self.memory, 256, address)
        (length,) = _WORD(raw, at["str_length"])
        offset, shift = at["str_state"]
        state = _INT(raw, offset)[0] >> shift
        width, compact, is_ascii = state & 7, state & 8, state & 16
        start = at["ascii_data" if compact and is_ascii else "wide_data"]
        if not compact:  # A subclass of str keeps its characters elsewhere.
            address, start, raw = _WORD(raw, start)[0], 0, b""
        data = self.data(address, raw, start, min(length, _MOST_CHARACTERS) * width)
        text = data.decode(_ENCODINGS[width], "surrogatepass")
        text = text.encode("ascii", "backslashreplace").decode()
        text = _UNPRINTABLE.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
        return f"{text}..." if length > _MOST_CHARACTERS else text

    def line_table(self, address: int) -> bytes:
        raw = os.pread(self.memory, 512, address)
        (length,) = _WORD(raw, self.at["bytes_length"])
        if length > _MOST_TABLE_BYTES:
            raise _Torn
        return self.data(address, raw, self.at["bytes_data"], length)

    def data(self, address: int, raw: bytes, start: int, size: int) -> bytes:
        """A part of the object at `address`. Mostly it is within `raw`, which was read already."""
        data = raw[start : start + size]
        if len(data) < size:
            data = os.pread(self.memory, size, address + start)
        if len(data) < size:
            raise _Torn
        return data


@lru_cache(maxsize=1024)
def _line(version: tuple[int, ...], table: bytes, line: int, offset: int) -> str:
    """The line of the instruction at `offset`, in code whose first line is `line`."""
    if -2 <= offset < 0:  # The frame has not begun.
        return str(line)
    if version < (3, 10):  # Each entry is where a line starts, and the last line has no end.
        for size, step in struct.iter_unpack("Bb", table):
            offset -= size
            if offset < 0:
                break
            line += step
        return str(line)
    for size, change in _ranges_3_11(table) if version >= (3, 11) else _ranges_3_10(table):
        line += change or 0
        if 0 <= offset < size:
            return "???" if change is None else str(line)
        offset -= size
    if table and version >= (3, 11):  # The position belongs to other code.
        raise _Torn
    return "???"


def _ranges_3_10(table: bytes) -> Iterator[tuple[int, int | None]]:
    """The size of each run of instructions, and how the line changes. None: it has no line."""
    for size, change in struct.iter_unpack("Bb", table):
        yield size, None if change == -128 else change


def _ranges_3_11(table: bytes) -> Iterator[tuple[int, int | None]]:
    """The same. An entry's first byte has the top bit, four bits of form and three of size."""
    for entry in re.finditer(rb"[\x80-\xff][\x00-\x7f]*", table):
        head, *rest = entry[0]
        form, size = head >> 3 & 15, 2 * ((head & 7) + 1)
        if form == 15:
            yield size, None
        elif form >= 13:
            yield size, _signed(rest)
        else:
            yield size, max(form - 10, 0)


def _signed(digits: list[int]) -> int:
    """Six bits to a byte, the lowest first, while bit 6 is set. The very lowest is the sign."""
    value = 0
    for index, digit in enumerate(digits[:6]):
        value |= (digit & 63) << 6 * index
        if not digit & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1
