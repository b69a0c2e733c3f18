"""The local folder: which of its files are sent, and the signature of each."""

from __future__ import annotations

import hashlib
import json
import os
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ddplaunch.errors import Problem, SpecError
from ddplaunch.node.files.signatures import sign, stamp
from ddplaunch.spec.resolved import Sync
from ddplaunch.workdir.sync.ignore import Rules, ignored

MOST_ENTRIES = 250_000
_SETTLING_NS = 2 * 10**9  # A file this fresh could change again and keep its times.


@dataclass(frozen=True)
class Tree:
    version: str
    signatures: dict[str, str]  # By path, folders before what they hold.


class Scan:
    """Walks the folder in the background. Make one early, and the walk overlaps the logins."""

    folder: Folder  # Once `tree` has returned.

    def __init__(self, sync: Sync) -> None:
        self.sync = sync
        self.previous = Tree("", {})  # As of the last scan, which is what nodes usually have.
        self.source = os.path.realpath(sync.source)
        self.announced = 0  # The size of the upload that the user has been told of.
        self._is_used = False
        self._stamps: dict[str, int] = {}
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._walk, daemon=True)
        self._thread.start()

    def tree(self, before_reading: Callable[[dict[str, int]], None]) -> Tree:
        """Read what is new since the last scan, after showing its sizes to `before_reading`."""
        self._thread.join()
        if self._is_used:  # Files may have been edited since, while a run was being stopped.
            self._walk()
        self._is_used = True
        if self._failure:
            raise self._failure
        statuses, known = self.folder.statuses, self.previous.signatures
        new = {p: status for p, status in statuses.items() if stamp(status) != self._stamps.get(p)}
        if not new and len(statuses) == len(known) and self.previous.version:
            return self.previous
        before_reading({p: s.st_size for p, s in new.items() if stat.S_ISREG(s.st_mode)})
        with reading():
            signatures = {
                path: sign(f"{self.sync.source}/{path}", new[path]) if path in new else known[path]
                for path in sorted(statuses)
            }
        text = "\0".join((*signatures, *signatures.values()))
        tree = Tree(hashlib.sha256(os.fsencode(text)).hexdigest(), signatures)
        self._save(tree)
        return tree

    def _walk(self) -> None:
        self._settled = time.time_ns() - _SETTLING_NS
        with suppress(OSError, ValueError):
            version, paths, signatures, stamps = json.loads(self._cache.read_bytes())
            self.previous = Tree(version, dict(zip(paths, signatures, strict=True)))
            self._stamps = dict(zip(paths, stamps, strict=True))
        try:
            with reading():
                self.folder = Folder(self.sync)
        except Exception as failure:
            self._failure = failure

    def _save(self, tree: Tree) -> None:
        statuses = (self.folder.statuses[path] for path in tree.signatures)
        stamps = [
            stamp(s) if s.st_ctime_ns < self._settled or stat.S_ISDIR(s.st_mode) else 0
            for s in statuses
        ]
        index = [tree.version, list(tree.signatures), list(tree.signatures.values()), stamps]
        draft = self._cache.with_suffix(f".{os.urandom(4).hex()}")
        with suppress(OSError):  # Without it, the next scan reads every file.
            draft.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.write_text(json.dumps(index))
            draft.replace(self._cache)

    @property
    def _cache(self) -> Path:
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        name = hashlib.sha256(ascii(self.sync).encode()).hexdigest()[:32]
        return Path(cache, "ddplaunch", "sync", f"{name}.json")


class Folder:
    """The part of the `sync` folder that is sent. Paths are relative to it."""

    def __init__(self, sync: Sync) -> None:
        self.statuses: dict[str, os.stat_result] = {}
        self.forced: set[str] = set()  # git ignores them, but a `!name` in `exclude` sends them.
        self._root = Path(sync.source).resolve()
        self._base, self._inherited = _inherited(self._root)
        self._exclude = Rules(sync.exclude, self._base)
        self._rules: dict[str, list[Rules]] = {}  # git's, by the folder that they apply in.
        self._walk()

    def is_ignored(self, path: str, is_folder: bool) -> bool:
        """Whether git or `exclude` ignores a path, which need not exist any more."""
        parent, _, name = path.rpartition("/")
        if parent and self.is_ignored(parent, is_folder=True):
            return True
        return _is_private(name) or any(
            ignored(rules, self._base + path, is_folder)
            for rules in ([self._exclude], self._rules_in(parent))
        )

    def _walk(self) -> None:
        waiting = [""]
        while waiting:
            folder = waiting.pop()
            prefix, rules = folder + "/" * bool(folder), self._rules_in(folder)
            for entry in list(os.scandir(f"{self._root}/{folder}")):
                path, is_folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
                by_git = ignored(rules, self._base + path, is_folder)
                by_spec = self._exclude.verdict(self._base + path, is_folder)
                if _is_private(entry.name) or (by_git if by_spec is None else by_spec):
                    continue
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
                raise SpecError(Problem("", what, "List data sets under `sync.exclude`."))

    def _rules_in(self, folder: str) -> list[Rules]:
        if folder not in self._rules:
            above = self._rules_in(folder.rpartition("/")[0]) if folder else self._inherited
            base = self._base + folder + "/" * bool(folder)
            self._rules[folder] = _rules(f"{self._root}/{folder}/.gitignore", base) + above
        return self._rules[folder]


@contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        what = f"`sync` cannot read {error.filename}: {error.strerror}."
        raise SpecError(Problem("", what, "Correct that, or leave it out of `sync`.")) from None


def _is_private(name: str) -> bool:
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
