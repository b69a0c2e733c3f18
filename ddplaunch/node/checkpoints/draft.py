"""A file that gets its name only once it is whole."""

from __future__ import annotations

import os
from contextlib import suppress
from io import FileIO


class Draft:
    def __init__(self, folder: str) -> None:
        self.path = f"{folder}/{os.urandom(8).hex()}"
        self._file = FileIO(self.path, "x")
        self._is_kept = False

    def write(self, data: bytes | memoryview) -> None:
        while data:
            data = data[self._file.write(data) :]

    def keep_as(self, path: str) -> None:
        self._file.close()  # A network disk reports a failed write here.
        os.replace(self.path, path)
        self._is_kept = True

    def __enter__(self) -> Draft:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._is_kept:
            with suppress(FileNotFoundError):
                os.unlink(self.path)
        self._file.close()
