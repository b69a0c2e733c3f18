"""A snapshot's list of files, and how the nodes' changes turn one list into the next. Pure."""

from __future__ import annotations

import hashlib
import json
from typing import Collection, Iterator, Mapping, TypedDict

from ..core.order import Snapshot

FOLDER, LINK = "folder", "link "  # In place of a digest. A link's target follows.


class Version(TypedDict):
    content: str  # Its SHA-256.
    size: int
    mode: int
    modified: int  # In nanoseconds.


class Entry(TypedDict):
    versions: dict[str, Version]  # By the place that wrote it, the latest last.
    attempt: str  # In which it was last written.


class Changes(TypedDict):
    written: dict[str, Version]
    deleted: list[str]


class Manifest(TypedDict):
    entries: dict[str, Entry]
    writers: list[int]  # The places that wrote files for the last save.
    saved_files: int  # In that save.
    saved_bytes: int


EMPTY: Manifest = {"entries": {}, "writers": [], "saved_files": 0, "saved_bytes": 0}


def is_file(version: Version) -> bool:
    return version["content"] != FOLDER and not version["content"].startswith(LINK)


def seen_from(manifest: Manifest, place: int) -> dict[str, Version]:
    """A place sees its own version of a path, or else the latest."""
    return {path: _visible(entry, place) for path, entry in manifest["entries"].items()}


def contents(versions: Collection[Version]) -> dict[str, int]:
    return {version["content"]: version["size"] for version in versions if is_file(version)}


def all_versions(manifest: Manifest) -> list[Version]:
    return [one for entry in manifest["entries"].values() for one in entry["versions"].values()]


def apply(
    before: Manifest, changes: Mapping[int, Changes], attempt: str, places: Collection[int]
) -> Manifest:
    """`changes` are by place, and were made in `attempt`, in which `places` took part."""
    entries = dict(before["entries"])
    folders = set()
    for place, change in changes.items():
        for path in change["deleted"]:
            if entry := entries.pop(path, None):
                others = {key: one for key, one in entry["versions"].items() if key != str(place)}
                if _visible(entry, place)["content"] == FOLDER:
                    folders.add(path)
                elif others and str(place) in entry["versions"]:
                    entries[path] = {**entry, "versions": others}
    if folders:  # On a shared disk, other nodes' files would have gone with them.
        entries = {p: entry for p, entry in entries.items() if folders.isdisjoint(_parents(p))}
    for place, change in changes.items():
        for path, version in change["written"].items():
            entries[path] = _written(entries.get(path), place, version, attempt, places)
    files = {
        place: [version["size"] for version in change["written"].values() if is_file(version)]
        for place, change in changes.items()
    }
    size = sum(map(sum, files.values()))
    is_note = size < min(before["saved_bytes"] / 100, 1e6)  # Such as a line of metrics.
    if is_note or not any(files.values()):
        return {**before, "entries": entries}
    return {
        "entries": entries,
        "writers": sorted(place for place, sizes in files.items() if sizes),
        "saved_files": sum(map(len, files.values())),
        "saved_bytes": size,
    }


def seen_by_all(manifest: Manifest) -> Manifest:
    """As at the start of an attempt: whoever writes one of its paths next replaces the file."""
    entries = manifest["entries"].items()
    return {**manifest, "entries": {path: {**entry, "attempt": ""} for path, entry in entries}}


def last_sequence(snapshots: Collection[Snapshot]) -> int:
    return max((snapshot["sequence"] for snapshot in snapshots), default=0)


def describe(manifest: Manifest, earlier: Collection[Snapshot], taken_at: float) -> Snapshot:
    files = {
        path: [version for version in entry["versions"].values() if is_file(version)]
        for path, entry in manifest["entries"].items()
    }
    times = {path: versions[-1]["modified"] for path, versions in files.items() if versions}
    return {
        "id": hashlib.sha256(json.dumps(manifest).encode()).hexdigest()[:32],
        # The time orders it among the snapshots of runs that knew nothing of each other.
        "sequence": max(last_sequence(earlier) + 1, int(taken_at * 1000)),
        "taken_at": taken_at,
        "newest": max(times, key=times.__getitem__, default=""),
        "files": sum(map(len, files.values())),
        "bytes": sum(version["size"] for versions in files.values() for version in versions),
    }


def _written(
    entry: Entry | None, place: int, version: Version, attempt: str, places: Collection[int]
) -> Entry:
    kept = {}
    # A path that one place wrote, and then in a later attempt another, has only changed hands.
    if entry and (entry["attempt"] == attempt or len(entry["versions"]) > 1):
        others = {str(other) for other in places if other != place}
        kept = {key: one for key, one in entry["versions"].items() if key in others}
    return {"versions": {**kept, str(place): version}, "attempt": attempt}


def _visible(entry: Entry, place: int) -> Version:
    versions = entry["versions"]
    return versions.get(str(place)) or versions[next(reversed(list(versions)))]


def _parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
