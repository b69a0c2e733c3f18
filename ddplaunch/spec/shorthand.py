"""Writes the spec's short forms out in full, so that each key has one shape."""

from __future__ import annotations

from typing import Any

from ddplaunch.spec.values import NO, NULLS, YES


def expand_short_forms(keys: dict[str, Any]) -> dict[str, Any]:
    """A copy of `keys`. What cannot be written out is left for validation to refuse."""
    forms = {"nodes": _nodes, "spares": _nodes, "sync": _sync, "rendezvous": _rendezvous}
    forms["image"] = _image
    return {
        key: (None if value in (*NULLS, "") else forms[key](value)) if key in forms else value
        for key, value in keys.items()
    }


def _nodes(value: Any) -> list[Any]:
    entries = value if isinstance(value, list | tuple) else [value]
    return [dict(entry) if isinstance(entry, dict) else {"host": entry} for entry in entries]


def _sync(value: Any) -> Any:
    if isinstance(value, dict):
        return dict(value)
    switch = str(value).lower() if isinstance(value, str | bool) else None
    return None if switch in NO else {} if switch in YES else {"from": value}


def _rendezvous(value: Any) -> Any:
    return dict(value) if isinstance(value, dict) else {"backend": value}


def _image(value: Any) -> Any:
    return dict(value) if isinstance(value, dict) else {"name": value}
