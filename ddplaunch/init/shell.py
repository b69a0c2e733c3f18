"""Reads the simple commands of a shell script, with its own variables filled in. Nothing is run."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from ddplaunch.spec import words
from ddplaunch.spec.document import MAX_BYTES
from ddplaunch.spec.invalid import Invalid

_VARIABLE = re.compile(r"\$\$|\$(\w+)|\$\{(\w+)(?::?[-=]([^{}]*))?\}")


def commands(text: str) -> Iterator[tuple[int, list[str]]]:
    """The line and the words, still quoted, of each command. Redirections are left out."""
    command: list[str] = []
    start, redirected = 1, False
    for line, token in words.tokens(text + "\n\n"):
        if not isinstance(token, words.Operator):
            if not redirected:
                start = start if command else line
                command.append(token)
            redirected = False
        elif "<" in token or ">" in token:
            redirected = True
        elif command:
            yield start, command
            command = []


def expand(word: str, variables: Mapping[str, str]) -> list[str]:
    """What a shell makes of `word`, written as in `env`: unknown variables stay, `$$` is `$`."""
    filled = fill(words.unquote(word, "$$"), variables)
    return filled.split() if _VARIABLE.fullmatch(word) and "$(" not in filled else [filled]


def fill(text: str, variables: Mapping[str, str]) -> str:
    bytes_left = MAX_BYTES // 16

    def value(match: re.Match[str]) -> str:
        nonlocal bytes_left
        found = variables.get(match[1] or match[2], match[0] if match[3] is None else match[3])
        bytes_left -= len(found)
        if bytes_left < 0:
            raise Invalid("has variables that grow past 64 KB.", "Give the launch command alone.")
        return found

    return _VARIABLE.sub(value, text)
