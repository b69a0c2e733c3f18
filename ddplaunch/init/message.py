"""The ssh commands in a provider's message, wherever in a sentence they stand."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ddplaunch.spec.invalid import Invalid
from ddplaunch.spec.login import logins

_LABEL = re.compile(r"(?:.*[:$>]\s+|(?:[-*]|\d+[.)])\s+)?`?")
# A command ends where the next `ssh` starts, unless that is its own ProxyCommand.
_COMMAND = re.compile(r"(?<![A-Za-z0-9_./-])ssh\s(?:ProxyCommand[ =\"']+ssh|(?!\Wssh\s)[^`])*")
_LOGIN_SIGN = re.compile(r"@|\s-\w")
_MOST_WORDS = 30
_ENDINGS = ".,;:!)>"


def logins_in(line: str) -> list[str]:
    """A command that cannot be read is returned whole, so that the caller reports its error."""
    found = []
    for match in _COMMAND.finditer(line):
        text = match[0].strip()
        if _LOGIN_SIGN.search(text):
            found.append(next(filter(_is_login, _prefixes(text)), text))
        elif match.end() >= len(line) - 1 and _is_alias(text, line[: match.start()]):
            found.append(text)
    return found


def _is_alias(text: str, before: str) -> bool:
    """As in `Login: ssh gpu1`, and not in `you may ssh in`."""
    return len(text.split()) == 2 and bool(_LABEL.fullmatch(before))


def _prefixes(text: str) -> Iterator[str]:
    """Longest first, and never cut before an option."""
    ends = [gap.start() for gap in re.finditer(r"(?<=\S)(?=\s+(?!-\w)\S)", text)][:_MOST_WORDS]
    for end in reversed([*ends, len(text)]):
        if _LOGIN_SIGN.search(text, 0, end):
            yield text[:end].rstrip(_ENDINGS)
            yield text[:end].rstrip(_ENDINGS + "\"'")


def _is_login(text: str) -> bool:
    try:
        return bool(logins(text))
    except Invalid:
        return False
