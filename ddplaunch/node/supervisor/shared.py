"""Memory that the guard shares with its supervisors. Using it can never block, as a disk can."""

from __future__ import annotations

import ctypes
import json
import mmap
from typing import Any

_SLOT = 32 << 20  # Only the part that is written takes memory.


class Shared(ctypes.Structure):
    _fields_ = (
        ("heartbeat_at", ctypes.c_double),
        ("lease_end", ctypes.c_double),  # See `Machine.lease_end`.
        ("has_verdict", ctypes.c_bool),
        ("dropped", ctypes.c_int64),  # Lines that the guard has thrown away.
        ("_slot", ctypes.c_int64),  # The slots take turns, so that a kill cannot tear the memory.
        ("_sizes", ctypes.c_int64 * 2),
    )
    _slot: int
    _slots: list[mmap.mmap]

    @classmethod
    def allocate(cls) -> Shared:
        shared = cls.from_buffer(mmap.mmap(-1, ctypes.sizeof(cls)))
        shared._slots = [mmap.mmap(-1, _SLOT) for _ in range(2)]
        return shared

    def remember(self, value: object) -> None:
        """For the next supervisor, should this one crash."""
        text, slot = json.dumps(value).encode(), 1 - self._slot
        if len(text) <= _SLOT:
            self._slots[slot][: len(text)], self._sizes[slot] = text, len(text)
            self._slot = slot

    def recall(self) -> Any:
        return json.loads(self._slots[self._slot][: self._sizes[self._slot]] or "null")
