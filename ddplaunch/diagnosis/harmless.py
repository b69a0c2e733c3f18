"""Lines that torch prints in healthy runs. They are saved, but not shown."""

from __future__ import annotations

import re

_WORDS = "[c10d] The hostname of the client socket cannot be retrieved."
_LINE = re.compile(rf"^\[W[^\]\n]*\] {re.escape(_WORDS)}.*\n?", re.MULTILINE)


def without_harmless_lines(text: str) -> str:
    return _LINE.sub("", text) if _WORDS in text else text
