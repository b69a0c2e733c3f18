"""Many node names in a few characters."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from ClusterShell.RangeSet import RangeSet

_LAST_NUMBER = re.compile(r"(.*?)([0-9]{1,9})([^0-9]*)", re.DOTALL)


def fold(names: Iterable[str]) -> str:
    """`gpu[01-07],other`, which `--nodes` reads back.

    NodeSet would take `%`, `@` and brackets in a name for its own syntax.
    """
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in dict.fromkeys(names):
        if match := _LAST_NUMBER.fullmatch(name):
            groups[match[1], match[3]].append(match[2])
        else:
            groups[name, "\0"] = []
    return ",".join(
        f"{start}[{RangeSet.fromlist(numbers)}]{end}"
        if len(numbers) > 1
        else start + "".join(number + end for number in numbers)
        for (start, end), numbers in groups.items()
    )
