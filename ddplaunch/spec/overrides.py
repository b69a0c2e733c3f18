"""`--set key=value`."""

from __future__ import annotations

from typing import Any

from ddplaunch.errors import SpecError
from ddplaunch.spec import document
from ddplaunch.spec.invalid import Invalid, shown
from ddplaunch.spec.shorthand import expand_short_forms

_TEXT_KEYS = {"setup", "activate", "launch", "on_exit", "enter", "host"}


def apply(keys: dict[str, Any], override: str) -> tuple[dict[str, Any], list[str | int]]:
    """`keys` with the override made, and the location that it set."""
    dotted, equals, text = override.partition("=")
    steps = dotted.strip().split(".")
    if not equals or not all(steps):
        raise Invalid("is not key=value.", "Write it like `--set rendezvous.port=29500`.")
    keys = expand_short_forms(keys)
    location: list[str | int] = []
    inner: Any = keys
    for name in steps:
        if location:
            if inner[location[-1]] is None:
                inner[location[-1]] = {}
            inner = inner[location[-1]]
        location.append(_step(inner, name))
        if isinstance(inner, dict):
            inner.setdefault(name, None)
    inner[location[-1]] = text if steps[-2:-1] == ["env"] else _value(steps[-1], text)
    return keys, location


def _step(inner: Any, name: str) -> str | int:
    if isinstance(inner, dict):
        return name
    if not isinstance(inner, list):
        raise Invalid(f"looks for {shown(name)} in a single value.", "Set the whole value.")
    if name not in map(str, range(len(inner))):
        raise Invalid(
            f"asks for entry {shown(name)} of a list of {len(inner)}.",
            "Count from 0, as in `nodes.0.gpus=2`; a range is one entry.",
        )
    return int(name)


def _value(key: str, text: str) -> Any:
    """Only a list or a mapping is read as YAML, so that other text needs no extra quotes."""
    if key in _TEXT_KEYS or not text.lstrip().startswith(("[", "{")):
        return text or None
    try:
        value, problems = document.parse(text.encode(errors="surrogateescape"), "--set")
    except SpecError as error:
        problems = list(error.problems)
    if problems:
        raise Invalid(f"has a bad list or mapping. {problems[0].what}", problems[0].fix)
    return value.plain()
