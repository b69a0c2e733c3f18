"""The patterns of .gitignore and `exclude`.

A walk asks about each entry on its way down, so a pattern need only match the entry itself. That
lets a file's patterns be joined into two expressions, where a library tries them one by one.
"""

from __future__ import annotations

import re
import string
from collections.abc import Iterable, Sequence

_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": re.escape(string.punctuation),
    "space": r" \t\r\n",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}
_MEMBER = r"\[:(\w+):\]|\\?(.)(?:-(?!\])\\?(.))?"
_TOKEN = re.compile(
    r"(?P<folders>(?<![^/])\*\*+/)|(?P<rest>(?<![^/])\*\*+$)|(?P<star>\*+)|(?P<one>\?)"
    r"|\[(?P<set>(?:[!^]|(?![!^]))(?:\]|(?!\]))(?:\[:\w+:\]|\\.|[^\]\\])*)\]"
    r"|\\?(?P<plain>(?<=\\).|[^\[\\])|.",
    re.DOTALL,
)
_WILDCARDS = {"folders": "(?:[^/]+/)*", "rest": ".+", "star": "[^/]*", "one": "[^/]"}
_NOTHING = "(?!)"


class Rules:
    """The lines of one file. `base` is its folder's path, ending in a slash unless it is empty."""

    def __init__(self, lines: Iterable[str], base: str = "") -> None:
        self._base = base
        # Runs of patterns with one verdict, as expressions for names and for paths.
        runs: list[tuple[bool, list[str], list[str]]] = []
        for line in lines:
            line = re.sub(r"(\\.)| +$", r"\1", line)
            if not line or line.startswith("#"):
                continue
            ignores, line = not line.startswith("!"), line.removeprefix("!")
            glob = line.removesuffix("/")
            if not runs or runs[-1][0] != ignores:
                runs.append((ignores, [], []))
            _, names, paths = runs[-1]
            ending = "/" if line.endswith("/") else "/?"
            (paths if "/" in glob else names).append(_translate(glob.removeprefix("/")) + ending)
        self._runs = [(ignores, _join(names), _join(paths)) for ignores, names, paths in runs[::-1]]

    def verdict(self, path: str, name: str) -> bool | None:
        """Whether the last pattern that matches ignores it. A folder's path and name end in /."""
        for ignores, names, paths in self._runs:
            if names.fullmatch(name) or paths.fullmatch(path, len(self._base)):
                return ignores
        return None


def ignored(rules: Sequence[Rules], path: str, name: str) -> bool:
    """The first of `rules` to have an opinion decides."""
    for each in rules:
        if (verdict := each.verdict(path, name)) is not None:
            return verdict
    return False


def _join(expressions: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(expressions) or _NOTHING, re.DOTALL)


def _translate(glob: str) -> str:
    def token(match: re.Match[str]) -> str:
        if match["plain"]:
            return re.escape(match["plain"])
        if match["set"]:
            return _set(match["set"])
        return _WILDCARDS.get(match.lastgroup or "", _NOTHING)

    # The last condition keeps `a/*` from matching the folder `a/` itself.
    return _TOKEN.sub(token, glob) + "(?<!/)"


def _set(text: str) -> str:
    negated = text[0] in "!^"
    members = ""
    for name, low, high in re.findall(_MEMBER, text[negated:], re.DOTALL):
        if name:
            members += _CLASSES.get(name, "")
        else:
            members += re.escape(low) + (f"-{re.escape(high)}" if high > low else "")
    return f"(?!/)[{'^' * negated}{members}]" if members else _NOTHING
