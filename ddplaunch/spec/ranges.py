"""Lists and ranges of names, `gpu[01-04,9],other`, in the order written.

ClusterShell would sort them, which changes the ranks, and would build a range of any size.
"""

from __future__ import annotations

import itertools
import math
import re

from ddplaunch.spec.invalid import Invalid, shown

MAX_NODES = 4096
_MAX_LENGTH = 1024

_ITEM = re.compile(r"(?:\[[^][]*\]|[^,])+")
_GROUP = re.compile(r"\[([\d\s,-]+)\]", re.ASCII)
_SPAN = re.compile(r"\s*(\d{1,9})(?:\s*-\s*(\d{1,9}))?\s*")


def count(text: str) -> int:
    """How many names `text` stands for, without building them."""
    return sum(
        math.prod(sum(len(span) for span, _ in _spans(group)) for group in _GROUP.findall(item))
        for item in items(text)
    )


def limit(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise Invalid(f"has more than {MAX_NODES:,} nodes.", "Check the ranges.")


def expand(text: str) -> list[str]:
    limit(count(text))
    names = []
    for item in items(text):
        choices = [
            [f"{n:0{width}}" for span, width in _spans(part) for n in span] if index % 2 else [part]
            for index, part in enumerate(_GROUP.split(item))
        ]
        names += ["".join(parts) for parts in itertools.product(*choices)]
    return names


def items(text: str) -> list[str]:
    """The parts between the commas that are outside brackets."""
    found = [item.strip() for item in _ITEM.findall(text) if item.strip()]
    if any(len(_GROUP.sub("0", item)) > _MAX_LENGTH for item in found):
        raise Invalid(f"has a name of over {_MAX_LENGTH:,} characters.", "Shorten it.")
    return found


def _spans(group: str) -> list[tuple[range, int]]:
    spans = []
    for text in group.split(","):
        match = _SPAN.fullmatch(text)
        span = match and range(int(match[1]), int(match[2] or match[1]) + 1)
        if not match or not span:
            raise Invalid(
                f"has the bad range {shown(f'[{group}]')}.", "Count upwards, as in gpu[01-04,07]."
            )
        spans.append((span, len(match[1])))
    return spans
