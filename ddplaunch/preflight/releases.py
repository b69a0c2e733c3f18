"""Reading the versions that nodes report."""

from __future__ import annotations

import re


def torch_release(version: str | None) -> tuple[int, ...] | None:
    match = re.match(r"(\d+)\.(\d+)", version or "")
    return tuple(map(int, match.groups())) if match else None
