"""Small contents, many to a file, since making a file costs more than filling one.

A pack is a line of JSON with each content's size, and then those contents. It holds nothing that is
not needed: when one of them goes, the pack goes, and the others get files of their own.
"""

from __future__ import annotations

import json
import os
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Callable, Iterable, Mapping, NamedTuple


class _Place(NamedTuple):
    pack: str
    start: int
    end: int


class Packs:
    def __init__(self, home: str, write: Callable[[str, bytes], None]) -> None:
        """`write` makes a whole file at a path in `home`."""
        self._folder = f"{home}/packs"
        self._write = write
        self._places: dict[str, _Place] = {}
        self._members: dict[str, list[str]] = {}
        self._changing = threading.Lock()
        self._load = lru_cache(maxsize=4)(lambda pack: Path(self._folder, pack).read_bytes())
        for pack in os.listdir(self._folder):
            try:
                with open(f"{self._folder}/{pack}", "rb") as file:
                    line = file.readline()
                self._note(pack, len(line), json.loads(line))
            except ValueError:  # A loss of power has damaged it.
                os.unlink(f"{self._folder}/{pack}")

    def __contains__(self, content: str) -> bool:
        place = self._places.get(content)
        return bool(place and os.path.exists(f"{self._folder}/{place.pack}"))

    def contents(self) -> set[str]:
        with self._changing:
            present = set(os.listdir(self._folder))  # The user may have removed them.
            return {content for content, place in self._places.items() if place.pack in present}

    def add(self, contents: Mapping[str, bytes | memoryview]) -> None:
        pack, sizes = os.urandom(8).hex(), {name: len(data) for name, data in contents.items()}
        line = json.dumps(sizes).encode() + b"\n"
        self._write(f"packs/{pack}", b"".join([line, *contents.values()]))
        with self._changing:
            superseded = self._packs_of(contents)
            self._note(pack, len(line), sizes)
            self._dissolve(superseded)

    def read(self, content: str) -> bytes | None:
        if place := self._places.get(content):
            with suppress(FileNotFoundError):  # It has just been dissolved.
                return self._load(place.pack)[place.start : place.end]
        return None

    def unpack(self, content: str) -> None:
        with self._changing:
            self._dissolve(self._packs_of([content]))

    def discard(self, contents: Iterable[str]) -> None:
        with self._changing:
            places = (self._places.pop(content, None) for content in contents)
            self._dissolve({place.pack for place in places if place})

    def _packs_of(self, contents: Iterable[str]) -> set[str]:
        return {self._places[content].pack for content in contents if content in self._places}

    def _note(self, pack: str, start: int, sizes: dict[str, int]) -> None:
        self._members[pack] = list(sizes)
        for content, size in sizes.items():
            self._places[content] = _Place(pack, start, start + size)
            start += size

    def _dissolve(self, packs: set[str]) -> None:
        for pack in packs:
            with suppress(OSError):  # On a full disk it stays, until the others go as well.
                for content in self._members[pack]:
                    if self._packs_of([content]) == {pack}:
                        if (data := self.read(content)) is not None:
                            self._write(f"contents/{content}", data)
                        del self._places[content]
                del self._members[pack]
                os.unlink(f"{self._folder}/{pack}")
