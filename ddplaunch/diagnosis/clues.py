"""What one line of a log says, and a fast search for the lines that say anything.

RE2 searches for hundreds of patterns in one pass, in linear time; Python's `re` does neither.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import re2

from ddplaunch.diagnosis.table import Failure, load_table

_COLOUR = r"\x1b\[[0-9;?]*[A-Za-z]"
_UNPRINTABLE = re.compile(_COLOUR + r"|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True, eq=False)
class Clue:
    """A pattern, and the failure that it points to, if any."""

    pattern: str
    failure: Failure | None = None
    proves: bool = False  # One of the failure's `signs`, and not just a hint.
    only_at_end: bool = False  # It counts only in the last lines, or just before a failure.

    @property
    def in_healthy_logs(self) -> bool:
        return self.only_at_end or bool(self.failure and self.failure.only_with)


_LABEL = "|".join(
    [
        r"\[[^\]]*\d\](?:<std\w+>)?:? ?",  # `[rank3]: `, `[gpu1 3] ` or mpirun's `[1,3]<stderr>:`
        r"\S*\d: ",  # `gpu1: `
        r"\([^)]*pid=[^)]*\) ",  # Ray's `(Worker pid=12) `
        r"ERROR [\d :-]+\[?[\w./]+:\d+\] ",  # vLLM's `ERROR 07-25 07:05:40 [core.py:38] `
        r"> ",
        _COLOUR,
    ]
)
_MESSAGE = r": ?[^-\d ]|: \d+[ /]|:?\s*$"  # Not a bare number, as in `MeanAbsoluteError: 0.3`.
EXCEPTION = Clue(
    rf"^ ? ?(?:{_LABEL})*[\w.]*(?:\wError|Exception)(?:{_COLOUR})?(?:{_MESSAGE})|what\(\): "
)
TRACEBACK = Clue(r"Traceback \(most recent call last\)")
IGNORED = Clue(r"Exception ignored |--- Logging error ---")
CHAINED = Clue(r"During handling of the above exception|was the direct cause of the following")
SURVIVED = Clue("|".join(load_table().survived))
RELAY = Clue("|".join(load_table().relays))
DEATH = Clue("|".join(load_table().deaths))
FRAME = Clue("|".join(load_table().frames))
EVIDENCE = Clue("|".join(load_table().evidence))


def _known_clues() -> Iterator[Clue]:
    """Best first, in the table's order: signs, hints, last words, and the echoes that end it."""
    failures = load_table().failures
    echoes = max(index for index, failure in enumerate(failures) if not failure.echo) + 1
    yield from (Clue("|".join(f.signs), f, proves=True) for f in failures if f.signs)
    yield from (Clue("|".join(f.hints), f) for f in failures[:echoes] if f.hints)
    yield from (Clue("|".join(f.last_words), f, only_at_end=True) for f in failures if f.last_words)
    yield from (Clue("|".join(f.hints), f) for f in failures[echoes:] if f.hints)


KNOWN = tuple(_known_clues())
SOUGHT = frozenset((*KNOWN, EXCEPTION, TRACEBACK, IGNORED, CHAINED, DEATH))
_ALL = (*KNOWN, EXCEPTION, TRACEBACK, IGNORED, CHAINED, DEATH, SURVIVED, RELAY, FRAME, EVIDENCE)


def readable(line: bytes) -> str:
    """The line without colours, control characters or bad bytes."""
    return _UNPRINTABLE.sub("", line.decode(errors="replace")).rstrip()


def clues_in(line: str) -> list[Clue]:
    """Every clue in the line, the best known failure first."""
    return [_ALL[index] for index in sorted(_classifier().Match(line.encode()) or ())]


@lru_cache(maxsize=2)
def finder(clues: frozenset[Clue]) -> Any:
    """A compiled pattern that finds any of the clues in many lines of raw bytes."""
    return re2.compile(_any_of(clue.pattern for clue in clues), _options())


@cache
def _classifier() -> Any:
    patterns = re2.Set.SearchSet(_options())
    for clue in _ALL:
        patterns.Add(_any_of([clue.pattern]))
    patterns.Compile()
    return patterns


def _any_of(patterns: Iterable[str]) -> bytes:
    return ("(?m)" + "|".join(sorted(patterns))).encode()


def _options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # Any byte is a character.
    options.never_nl = True
    options.never_capture = True
    options.log_errors = False
    options.max_mem = 64 << 20
    return options
