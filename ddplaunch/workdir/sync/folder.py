"""Which files of the `sync` folder are sent."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from pathlib import Path

from ddplaunch.errors import Problem, SpecError
from ddplaunch.node.files.signatures import lineage
from ddplaunch.spec.resolved import Sync
from ddplaunch.workdir.sync.ignore import Rules, ignored, leading_to

MOST_ENTRIES = 250_000


class Folder:
    """The part of the `sync` folder that is sent. Paths are relative to it."""

    def __init__(self, sync: Sync) -> None:
        self.statuses: dict[str, os.stat_result] = {}
        self.forced: set[str] = set()  # git ignores them, but a `!name` in `exclude` sends them.
        self._root = Path(sync.source).resolve()
        self._base, self._inherited = _inherited(self._root)
        self._exclude = Rules(sync.exclude, self._base)
        self._leading = Rules(leading_to(sync.exclude), self._base)
        self._rules: dict[str, list[Rules]] = {}  # git's, by the folder that they apply in.

    def locate(self, path: str) -> str:
        return f"{self._root}/{path}"

    def is_ignored(self, path: str, is_folder: bool) -> bool:
        """Whether git or `exclude` ignores a path, which need not exist any more."""
        parent, _, name = path.rpartition("/")
        if parent and self.is_ignored(parent, is_folder=True):
            return True
        return is_private(name) or any(
            ignored(rules, self._base + path, is_folder)
            for rules in ([self._exclude], self._rules_in(parent))
        )

    def walk(self) -> Folder:
        """Fills `statuses` and `forced`."""
        waiting = [""]
        searched: set[str] = set()  # Left out, but for what a `!folder/name` brings back.
        while waiting:
            folder = waiting.pop()
            prefix, rules = folder + "/" * bool(folder), self._rules_in(folder)
            for entry in list(os.scandir(f"{self._root}/{folder}")):
                path, is_folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
                by_git = folder in searched or ignored(rules, self._base + path, is_folder)
                by_spec = self._exclude.verdict(self._base + path, is_folder)
                if is_private(entry.name):
                    continue
                if by_git if by_spec is None else by_spec:
                    if is_folder and self._leading.verdict(self._base + path, True) is False:
                        searched.add(path)
                        waiting.append(path)
                    continue
                if folder in searched and folder not in self.statuses:
                    self.statuses |= {p: os.lstat(self.locate(p)) for p in lineage(folder)}
                if by_git:
                    self.forced.add(path)
                with suppress(FileNotFoundError):  # An editor's file that came and went.
                    status = entry.stat(follow_symlinks=False)
                    if is_folder:
                        waiting.append(path)
                    if is_folder or stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK):
                        self.statuses[path] = status
            if len(self.statuses) > MOST_ENTRIES:
                where = self._root / folder
                what = f"`sync` takes up to {MOST_ENTRIES:,} files, and passed that in {where}."
                raise SpecError(Problem("", what, "List data sets under `data` or `sync.exclude`."))
        return self

    def _rules_in(self, folder: str) -> list[Rules]:
        if folder not in self._rules:
            above = self._rules_in(folder.rpartition("/")[0]) if folder else self._inherited
            base = self._base + folder + "/" * bool(folder)
            self._rules[folder] = _rules(f"{self._root}/{folder}/.gitignore", base) + above
        return self._rules[folder]


def is_private(name: str) -> bool:
    return name == ".git" or name.partition("-")[0] == ".ddplaunch"


def _inherited(source: Path) -> tuple[str, list[Rules]]:
    """The path of `source` in its repository, and the rules that reach it from above."""
    root = next((f for f in (source, *source.parents) if os.path.exists(f / ".git")), source)
    base, rules = "", _rules(root / ".git/info/exclude", "")
    for name in source.relative_to(root).parts:
        rules = _rules(root / base / ".gitignore", base) + rules
        if ignored(rules, base + name, is_folder=True):
            return "", []  # The spec names this folder, so rules that ignore all of it are void.
        base += f"{name}/"
    return base, rules


def _rules(file: str | Path, base: str) -> list[Rules]:
    if not os.path.isfile(file):
        return []
    return [Rules(Path(file).read_text("utf-8-sig", "surrogateescape").split("\n"), base)]
