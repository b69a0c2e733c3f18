"""The simple commands of a shell script. Nothing is expanded or run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ddplaunch.spec import words


class Command(NamedTuple):
    line: int
    words: list[str]  # Still quoted, and without redirections.
    operators: list[str]  # Its redirections, and what ends it.


def commands(text: str) -> Iterator[Command]:
    command, redirected = Command(1, [], []), False
    for line, token in words.tokens(text + "\n\n"):
        if isinstance(token, words.Operator):
            command.operators.append(token)
            redirected = "<" in token or ">" in token
            if command.words and not redirected:
                yield command
                command = Command(line, [], [])
        elif redirected:
            redirected = False
        elif command.words:
            command.words.append(token)
        else:
            command = Command(line, [token], [each for each in command.operators if "<" in each])


def is_literal(word: str) -> bool:
    """Whether a shell would do no more than take off its quotes."""
    bare = re.sub(r"""'[^']*'|"(\\.|[^"\\])*"|\\.""", "_", word, flags=re.DOTALL)
    return not re.search("[$`]", words.unquote(word, "")) and not re.search(r"[*({]|^~", bare)
