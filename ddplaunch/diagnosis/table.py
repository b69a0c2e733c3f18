"""The table of known failures, read from failures.yaml, which also explains the fields."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

TIMEOUTS = ("collective-timeout", "rank-never-came")


@dataclass(frozen=True)
class Failure:
    id: str
    section: str
    example: str
    cause: str
    fix: str
    signs: tuple[str, ...]
    hints: tuple[str, ...]
    last_words: tuple[str, ...]
    only_with: frozenset[str]
    not_with: frozenset[str]
    echo: bool


@dataclass(frozen=True)
class Table:
    failures: tuple[Failure, ...]
    survived: tuple[str, ...]
    relays: tuple[str, ...]
    deaths: tuple[str, ...]
    frames: tuple[str, ...]
    evidence: dict[str, str]


@cache
def load_table() -> Table:
    text = files(__package__).joinpath("failures.yaml").read_bytes()
    table = yaml.load(text, yaml.CSafeLoader)
    return Table(
        failures=tuple(
            _failure(section, entry)
            for section, entries in table["sections"].items()
            for entry in entries
        ),
        survived=_patterns(table, "survived"),
        relays=_patterns(table, "relays"),
        deaths=_patterns(table, "deaths"),
        frames=_patterns(table, "frames"),
        evidence=table["evidence"],
    )


def echo_patterns() -> list[str]:
    """Patterns for `re.search` that show that a rank failed only because another had."""
    # A launcher's summary in a rank's log is about that rank's own child, not another rank.
    echoes = (f for f in load_table().failures if f.echo and f.id != "launcher-summary")
    return [pattern for echo in echoes for pattern in echo.signs + echo.hints]


def timeout_patterns() -> list[str]:
    """Likewise, that a rank has given up waiting for another."""
    return [p for f in load_table().failures if f.id in TIMEOUTS for p in f.signs + f.hints]


def _failure(section: str, entry: dict[str, Any]) -> Failure:
    return Failure(
        id=entry["id"],
        section=section,
        example=entry["example"],
        cause=entry["cause"],
        fix=entry["fix"],
        signs=_patterns(entry, "signs"),
        hints=_patterns(entry, "hints"),
        last_words=_patterns(entry, "last_words"),
        only_with=frozenset(entry.get("only_with", ())),
        not_with=frozenset(entry.get("not_with", ())),
        echo=entry.get("echo", False),
    )


def _patterns(entry: dict[str, Any], key: str) -> tuple[str, ...]:
    return tuple(entry.get(key, "").splitlines())
