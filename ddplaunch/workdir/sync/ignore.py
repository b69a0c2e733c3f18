"""The patterns of .gitignore and `exclude`, as pathspec translates them.

pathspec's own matching tries patterns one by one, which is slow, and lets a pattern for a folder
decide about its contents, so that `!data/` would bring back all that is ignored inside.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

_POSIX_CLASSES = {  # pathspec does not know them.
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": " \t",
    "digit": "0-9",
    "lower": "a-z",
    "space": " \t\r\n",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


class Rules:
    """The lines of one file. `base` is its folder's path, ending in a slash unless it is empty."""

    def __init__(self, lines: Iterable[str], base: str = "") -> None:
        self._base = base
        # Neighbouring patterns that agree are joined: one expression for names, one for paths.
        groups: list[tuple[bool, list[str], list[str]]] = []
        for line in lines:
            line = re.sub(r"(\\.)| +$", r"\1", line)
            ignores, glob = not line.startswith("!"), line.removeprefix("!")
            if glob.strip("/") and not line.startswith("#"):
                if not groups or groups[-1][0] != ignores:
                    groups.append((ignores, [], []))
                _, names, paths = groups[-1]
                with suppress(ValueError, re.error):  # git skips a malformed pattern too.
                    (paths if "/" in glob[:-1] else names).append(_translate(glob))
        self._groups = [(ignores, _join(n), _join(p)) for ignores, n, p in reversed(groups)]

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """Whether the last pattern that matches ignores it."""
        if not self._groups:
            return None
        subject = path[len(self._base) :] + ("/d" if is_folder else "/f")
        name = subject[subject.rfind("/", 0, -2) + 1 :]
        for ignores, names, paths in self._groups:
            if names.fullmatch(name) or paths.fullmatch(subject):
                return ignores
        return None


def ignored(rules: Sequence[Rules], path: str, is_folder: bool) -> bool:
    """The first of `rules` that has a matching pattern decides."""
    for each in rules:
        if (verdict := each.verdict(path, is_folder)) is not None:
            return verdict
    return False


def leading_to(lines: Iterable[str]) -> Iterator[str]:
    """The same lines, but each `!a/b/c` becomes the folders on its way: `!/a/` and `!/a/b/`.

    One that could match anywhere has no such way, or it would reach into every venv and cache.
    """
    for line in lines:
        if not line.startswith("!"):
            yield line
        elif (parts := line[1:].strip("/").split("/"))[0] != "**":
            ends = range(1, len(parts) + (parts[-1] == "**"))
            yield from (f"!/{'/'.join(parts[:end])}/" for end in ends)


def _translate(glob: str) -> str:
    """It matches a path with /d (a folder) or /f (a file) added, and nothing below that path."""
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern  # Slow to import.

    kind = "/d" if glob.endswith("/") else "/?"
    glob = "/" + glob.removeprefix("/").removesuffix("/")
    glob = re.sub(r"(\\\\)|\\(?=/)", r"\1", glob)  # To git, an escaped slash is a slash.
    glob += "/*" * glob.endswith("/**")
    glob = re.sub(r"\[:(\w+):\]", lambda match: _POSIX_CLASSES.get(match[1], ""), glob)
    expression = GitIgnoreSpecPattern.pattern_to_regex(glob + kind)[0] or "(?!)"
    expression = re.sub(r"(?<!\\)\[\^(?!/)", "(?!/)[^", expression)  # `[!a]` never matches a slash.
    if "[" in glob:
        re.compile(expression)  # A bad range must fail here, not once it is joined to the others.
    return re.sub(r"\(\?P<\w+>", "(?:", expression)


def _join(expressions: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(expressions) or "(?!)", re.DOTALL)
