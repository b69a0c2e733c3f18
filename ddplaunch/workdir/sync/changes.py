"""What must happen in a workdir for it to match the local folder."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ddplaunch.node.files.signatures import alike, is_folder, lineage
from ddplaunch.node.files.sync.protection import is_stand_in


@dataclass(frozen=True)
class Changes:
    writes: bool = False  # Whether it changes any file's content or mode.
    put: frozenset[str] = frozenset()  # The node lacks the content.
    keep: frozenset[str] = frozenset()  # It has the content, but not the record or the mode.
    remove: frozenset[str] = frozenset()  # Recorded, and deleted locally.
    forget: frozenset[str] = frozenset()  # Now ignored. It stays, as it may be the job's data.
    edited: frozenset[str] = frozenset()  # Those of `put` that would replace the node's own work.
    doubtful: frozenset[str] = frozenset()  # Those of `put` that may replace data.
    offsets: frozenset[tuple[str, int]] = frozenset()  # How much of those in `put` has arrived.


def compare(
    wanted: Mapping[str, str],
    is_ignored: Callable[[str, bool], bool],
    recorded: Mapping[str, str],
    seen: Mapping[str, str | None],
    same_source: bool,
) -> Changes:
    """`seen` is what the workdir holds wherever that is not what was `recorded`."""
    put, keep, edited, doubtful = set(), set(), set(), set()
    unwanted = recorded.keys() - wanted.keys()
    forget = {path for path in unwanted if is_ignored(path, is_folder(recorded[path]))}
    changes_mode = False
    differing = {path for path, signature in wanted.items() if recorded.get(path) != signature}
    for path in differing | (seen.keys() & wanted.keys()):
        now = seen.get(path, recorded.get(path))
        if alike(now, wanted[path]):
            keep.add(path)
            changes_mode |= now != wanted[path] and not is_folder(now)
            continue
        put.add(path)
        if now and not alike(now, recorded.get(path)):
            edited.add(path)
        elif now and (not same_source or is_stand_in(now, wanted[path])):
            doubtful.add(path)
    sets: Iterable[frozenset[Any]]
    sets = map(frozenset, (put, keep, unwanted - forget, forget, edited, doubtful))
    return Changes(changes_mode or bool(put), *sets)


def union(several: Iterable[Changes]) -> Changes:
    """Changes that serve all of these workdirs, since a node skips what it does not need."""
    offsets: dict[str, int] = {}
    keep: set[str] = set()
    remove: set[str] = set()
    forget: set[str] = set()
    for changes in several:
        its = dict(changes.offsets)
        for path in changes.put:
            offset = its.get(path, 0)
            offsets[path] = min(offset, offsets.get(path, offset))
        keep |= changes.keep
        remove |= changes.remove
        forget |= changes.forget
    return Changes(
        put=frozenset(offsets),
        keep=frozenset(keep - offsets.keys()),
        remove=frozenset(remove),
        forget=frozenset(forget),
        offsets=frozenset(pair for pair in offsets.items() if pair[1]),
    )


def biggest_parts(sizes: Mapping[str, int], count: int = 3) -> list[tuple[str, int]]:
    """The top-level entries that weigh most, each narrowed to what holds nearly all of it."""
    weights: Counter[str] = Counter()
    for path, size in sizes.items():
        for part in lineage(path):
            weights[part if part == path else f"{part}/"] += size
    parts = []
    tops = [(name, size) for name, size in weights.most_common() if "/" not in name[:-1]]
    for top, total in tops[:count]:
        inside = (name for name in weights if top.endswith("/") and name.startswith(top))
        name = max((n for n in inside if weights[n] >= 0.9 * total), key=len, default=top)
        if total >= 0.02 * tops[0][1]:
            parts.append((name, weights[name]))
    return parts
