"""`data`: which local paths are sent whatever git ignores, and where they go in a workdir."""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, permutations
from pathlib import Path

from ddplaunch.errors import Problem, SpecError
from ddplaunch.node.files.signatures import lineage
from ddplaunch.spec.resolved import Spec, Sync
from ddplaunch.workdir.sync.folder import MOST_ENTRIES, Folder, is_private

_USUAL_NAMES = ("data", "dataset", "datasets")


@dataclass(frozen=True)
class Data:
    source: str  # The project's folder.
    places: tuple[tuple[str, str], ...]  # Each one's path in a workdir, and its path here.


def find_data(spec: Spec) -> Data | None:
    """A path keeps its place in the `sync` folder, or else in the spec's, or else just its name."""
    if not spec.data:
        return None
    projects = [spec.sync.source, spec.folder] if spec.sync else [spec.folder]
    places = {_place(written, spec.folder, projects) for written in spec.data}
    for (outer, its), (inner, path) in permutations(sorted(places), 2):
        if Path(inner).is_relative_to(outer):
            if Path(path) != Path(its, os.path.relpath(inner, outer)):
                what = f"`data` would put both {its} and {path} in {outer} on the nodes."
                raise _refusal(what, "Link one into the project under another name, and list that.")
            places.discard((inner, path))
    for target, path in places if spec.sync else ():
        if os.path.exists(code := f"{projects[0]}/{target}") and not os.path.samefile(code, path):
            what = f"{path} in `data` and {code} in `sync` would both be {target} on the nodes."
            raise _refusal(
                what, "Link the data into the project under another name, and list that."
            )
    return Data(projects[0], tuple(sorted(places)))


def likely_data(project: Path) -> list[str]:
    """The folders with a usual name for data, in which git ignores something. For `init`."""

    def has_ignored(name: str) -> bool:
        with suppress(OSError), os.scandir(project / name) as entries:
            rules = Folder(Sync(str(project)))
            visible = (e for e in islice(entries, 100) if not e.name.startswith((".", "__")))
            return any(rules.is_ignored(f"{name}/{e.name}", e.is_dir()) for e in visible)
        return False

    return [f"{name}/" for name in _USUAL_NAMES if has_ignored(name)]


def without(sync: Sync, data: Data) -> Sync:
    """The code alone. A link that leads to the data is left out too, as the nodes get a folder."""
    paths = (
        path
        for target, _ in data.places
        for path in lineage(target)
        if path == target or os.path.islink(f"{sync.source}/{path}")
    )
    patterns = ("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path) for path in paths)
    return replace(sync, exclude=(*sync.exclude, *patterns))


class DataFolder:
    """Like `Folder`, for all that is in the `data` paths. Paths are as in a workdir."""

    def __init__(self, data: Data) -> None:
        self.statuses: dict[str, os.stat_result] = {}
        self._places = dict(data.places)
        self.forced = set(self._places)
        for target, path in data.places:
            for folder, here in zip(
                lineage(target), [Path(path), *Path(path).parents], strict=False
            ):
                self.statuses[folder] = os.stat(here)
            if os.path.isdir(path):
                self._walk(target, path, 0, (self.statuses[target],))

    def locate(self, path: str) -> str:
        root = next((part for part in lineage(path) if part in self._places), None)
        return self._places[root] + path[len(root) :] if root else ""  # A folder above the data.

    def is_ignored(self, path: str, is_folder: bool) -> bool:
        """What is ignored stays on the nodes, and so does all data."""
        return True

    def _walk(self, folder: str, here: str, depth: int, above: tuple[os.stat_result, ...]) -> None:
        """`depth` counts the folders since the last link."""
        for entry in list(os.scandir(here)):
            if is_private(entry.name):
                continue
            with suppress(FileNotFoundError):
                status = entry.stat(follow_symlinks=entry.is_symlink() and _leads_out(entry, depth))
                path, kind = f"{folder}/{entry.name}", stat.S_IFMT(status.st_mode)
                if kind in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
                    self.statuses[path] = status
                if kind == stat.S_IFDIR:
                    if any(os.path.samestat(status, one) for one in above):
                        what = f"{entry.path} in `data` leads back to a folder that holds it."
                        raise _refusal(what, "Remove the link that makes the circle.")
                    below = 0 if entry.is_symlink() else depth + 1
                    self._walk(path, entry.path, below, (*above, status))
        if len(self.statuses) > MOST_ENTRIES:
            what = f"`data` takes up to {MOST_ENTRIES:,} files, and passed that in {here}."
            raise _refusal(what, "Pack them with tar, and unpack them in `setup`.")


def _leads_out(link: os.DirEntry[str], depth: int) -> bool:
    """Whether it leads to something here, but would not on a node."""
    target = os.path.normpath(os.readlink(link))
    return (os.path.isabs(target) or target.split("/").count("..") > depth) and os.path.exists(link)


def _place(written: str, folder: str, projects: list[str]) -> tuple[str, str]:
    path = Path(os.path.normpath(os.path.join(folder, os.path.expanduser(written))))
    if not (os.path.isdir(path) or os.path.isfile(path)):
        what = f"`data` names {path}, which is no file or folder that can be read here."
        raise _refusal(what, "Correct it. If the nodes have it already, give `--set data=`.")
    if Path(projects[0]).is_relative_to(path):
        raise _refusal(f"`data` names {path}, which holds the project.", "Name a part of it.")
    inside = (
        path.relative_to(project) for project in projects if project in map(str, path.parents)
    )
    target = next(inside, Path(path.name))
    if any(map(is_private, target.parts)):
        raise _refusal(f"`data` names {path}, which is never sent.", "Move the data out of it.")
    return str(target), str(path)


def _refusal(what: str, fix: str) -> SpecError:
    return SpecError(Problem("", what, fix))
