"""A record's logs: a plain file for each stream of each rank, and an index for each node.

An index has a line for each batch fetched from that node's spool: where the batch ended, and the
head of each frame with the place of its body in the plain files. The line is written first, so
after a crash the next writer can tell that the batch is incomplete, and take it back.
"""

from __future__ import annotations

import fcntl
import heapq
import json
import mmap
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ddplaunch.node.core.entries import Entry, read_entry
from ddplaunch.node.rpc.protocol import Frame
from ddplaunch.run.record.folder import Record

Head = dict[str, Any]
Wanted = Callable[[str, Entry], bool]


class SavedLogs:
    """Only one command at a time saves. Any other reads what was there when it came."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._stack = ExitStack()
        self._sizes: dict[str, int] = {}  # Of each index, as far as it can be trusted.
        self.offsets: dict[str, int] = {}  # In each node's spool.
        self.saving = False
        self._skipped: set[str] = set()
        with suppress(OSError):
            record.index("any").parent.mkdir(parents=True, exist_ok=True)
            lock = self._stack.enter_context((record.logs / ".lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.saving = True
        for node in record.spec.machines:
            self._recover(node.name)

    def __enter__(self) -> SavedLogs:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def is_whole(self) -> bool:
        return self.saving and not self._skipped

    def skip(self, node: str, offset: int) -> None:
        """Go on from there. This node's logs would have a gap, so none are saved or replayed."""
        self._skipped.add(node)
        self.offsets[node], self._sizes[node] = offset, 0

    def save(self, node: str, frames: list[Frame], end: int, skew: float) -> None:
        """`skew` turns the node's clock into ours. After an OSError, nothing more is saved."""
        if not self.saving or node in self._skipped:
            return
        self.saving = False
        heads: list[Head] = []
        bodies: dict[Path, tuple[int, bytearray]] = {}
        for head, body in frames:
            heads.append({**head, "at": round(head["at"] + skew, 3)})
            if read_entry(head)["kind"] == "source":
                path = self._path(node, head)
                if path not in bodies:
                    bodies[path] = _size(path), bytearray()
                start, added = bodies[path]
                heads[-1].update(start=start + len(added), size=len(body))
                added += body
        line = json.dumps({"end": end, "frames": heads}, separators=(",", ":")).encode() + b"\n"
        _append(self._record.index(node), line)
        for path, (start, added) in bodies.items():
            if added:
                if not start:
                    path.parent.mkdir(exist_ok=True)
                _append(path, added)
        self._sizes[node] += len(line)
        self.offsets[node] = end
        self.saving = True

    def replay(self, wanted: Wanted, tail: int | None) -> Iterator[tuple[str, Frame]]:
        """Saved frames in the order of time. `tail` keeps that many lines of each rank."""
        streams = [self._replay(node, wanted, tail) for node in self._sizes]
        for node, head in heapq.merge(*streams, key=lambda item: item[1]["at"]):
            yield node, Frame(head, self._body(node, head) if head.get("size") else b"")

    def _replay(self, node: str, wanted: Wanted, tail: int | None) -> Iterator[tuple[str, Head]]:
        if tail is not None:
            yield from ((node, head) for head in self._tail(node, wanted, tail))
            return
        position = 0
        while position < self._sizes[node]:
            with self._record.index(node).open("rb") as index:  # Not held: nodes can be many.
                index.seek(position)
                lines = index.readlines(1 << 16)
            for line in lines:
                position += len(line)
                if position <= self._sizes[node]:
                    heads = json.loads(line)["frames"]
                    yield from ((node, head) for head in heads if wanted(node, read_entry(head)))

    def _tail(self, node: str, wanted: Wanted, count: int) -> list[Head]:
        """Walk back from the end, counting the lines that begin in each frame."""
        kept: list[Head] = []
        lines: Counter[str] = Counter()
        for _, line in _backwards(self._record.index(node), self._sizes[node]):
            for head in reversed(json.loads(line)["frames"]):
                entry = read_entry(head)
                if entry["kind"] in ("skipped", "dropped"):
                    kept.append(head)
                if (
                    entry["kind"] != "source"
                    or lines[entry["source"]] >= count
                    or not wanted(node, entry)
                ):
                    continue
                before = min(head["start"], 1)  # That byte tells whether a line begins here.
                wider = {**head, "start": head["start"] - before, "size": head["size"] + before}
                text = (b"" if before else b"\n") + self._body(node, wider) if head["size"] else b""
                cut = len(text) - 1
                while (
                    lines[head["source"]] < count
                    and (cut := text.rfind(b"\n", 0, max(cut, 0))) >= 0
                ):
                    lines[head["source"]] += 1
                cut = max(cut, 0)
                kept.append({**head, "start": head["start"] + cut, "size": head["size"] - cut})
        return kept[::-1]

    def _recover(self, node: str) -> None:
        index = self._record.index(node)
        self._sizes[node] = self.offsets[node] = 0
        for end, line in _backwards(index, _size(index)):
            with suppress(ValueError):  # A torn line.
                batch = json.loads(line)
                written = [(self._path(node, h), h) for h in batch["frames"] if h.get("size")]
                # An older batch is whole. If its files are short, the user has removed them.
                if end < _size(index) or all(
                    _size(p) >= h["start"] + h["size"] for p, h in written
                ):
                    self._sizes[node], self.offsets[node] = end, batch["end"]
                    break
                for path, head in written:
                    if self.saving and _size(path) > head["start"]:
                        os.truncate(path, head["start"])
        if self.saving and _size(index) > self._sizes[node]:
            os.truncate(index, self._sizes[node])

    def _body(self, node: str, head: Head) -> bytes:
        with suppress(OSError), self._path(node, head).open("rb", buffering=0) as file:
            return os.pread(file.fileno(), head["size"], head["start"])
        return b""

    def _path(self, node: str, head: Head) -> Path:
        return self._record.log(node, head["attempt"], head["source"], head["stream"])


def _backwards(path: Path, size: int) -> Iterator[tuple[int, bytes]]:
    """The whole lines within `size`, last first, each with the place where it ends."""
    if size:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as text:
            end = text.rfind(b"\n", 0, size) + 1
            while end:
                start = text.rfind(b"\n", 0, end - 1) + 1
                yield end, text[start:end]
                end = start


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _append(path: Path, data: bytes | bytearray) -> None:
    with path.open("ab") as file:
        file.write(data)
