"""What must happen in a workdir for it to match the local folder."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from ddplaunch.node.files.signatures import alike, is_folder


@dataclass(frozen=True)
class Changes:
    visible: bool = False  # Whether a running job could tell.
    put: frozenset[str] = frozenset()  # The node lacks the content.
    keep: frozenset[str] = frozenset()  # It has the content, but not the record or the mode.
    remove: frozenset[str] = frozenset()  # Recorded, and deleted locally.
    forget: frozenset[str] = frozenset()  # Now ignored. It stays, as it may be the job's data.
    edited: frozenset[str] = frozenset()  # Those of `put` that would replace the node's own work.
    displaced: frozenset[str] = frozenset()  # Those of `put` that would replace a folder.


def compare(
    wanted: Mapping[str, str],
    ignored: Collection[str],
    recorded: Mapping[str, str],
    seen: Mapping[str, str | None],
) -> Changes:
    """`seen` is what the workdir holds wherever that is not what was `recorded`."""
    put, keep, edited, displaced = set(), set(), set(), set()
    unwanted = recorded.keys() - wanted.keys()
    forget = {path for path in unwanted if any(part in ignored for part in _lineage(path))}
    remove = unwanted - forget
    visible = any(seen.get(path, recorded[path]) for path in remove)
    unsettled = {path for path, signature in wanted.items() if recorded.get(path) != signature}
    for path in unsettled | (seen.keys() & wanted.keys()):
        now = seen.get(path, recorded.get(path))
        if alike(now, wanted[path]):
            keep.add(path)
            visible |= now != wanted[path] and not is_folder(now)
        else:
            put.add(path)
            if now and not alike(now, recorded.get(path)):
                edited.add(path)
            elif is_folder(now):
                displaced.add(path)
    sets = map(frozenset, (put, keep, remove, forget, edited, displaced))
    return Changes(visible or bool(put), *sets)


def union(several: Iterable[Changes]) -> Changes:
    """Changes that serve all of these workdirs, since a node skips what it does not need."""
    put: set[str] = set()
    keep: set[str] = set()
    remove: set[str] = set()
    forget: set[str] = set()
    for changes in several:
        put |= changes.put
        keep |= changes.keep
        remove |= changes.remove
        forget |= changes.forget
    return Changes(False, *map(frozenset, (put, keep - put, remove, forget)))


def biggest_parts(sizes: Mapping[str, int], count: int = 3) -> list[tuple[str, int]]:
    """The top-level entries that weigh most, each narrowed to what holds nearly all of it."""
    weights: Counter[str] = Counter()
    for path, size in sizes.items():
        for part in _lineage(path):
            weights[part if part == path else f"{part}/"] += size
    parts = []
    tops = [(name, size) for name, size in weights.most_common() if "/" not in name[:-1]]
    for top, total in tops[:count]:
        inside = (name for name in weights if top.endswith("/") and name.startswith(top))
        name = max((n for n in inside if weights[n] >= 0.9 * total), key=len, default=top)
        if total >= 0.02 * tops[0][1]:
            parts.append((name, weights[name]))
    return parts


def _lineage(path: str) -> Iterator[str]:
    """The path, and each folder above it."""
    while path:
        yield path
        path = path.rpartition("/")[0]
