"""Paths in a message."""

from collections.abc import Collection


def some(paths: Collection[str], count: int = 5) -> str:
    more = f" and {len(paths) - count} more" if len(paths) > count else ""
    return ", ".join(sorted(paths)[:count]) + more
