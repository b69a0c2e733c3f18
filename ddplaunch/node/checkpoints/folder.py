"""The job's own checkpoint files on this node: what has changed, copying it, and restoring it."""

from __future__ import annotations

import json
import os
import stat
import time
import zipfile
from contextlib import suppress
from io import FileIO
from typing import Callable, Container, NamedTuple, TypedDict

from ..core.order import Snapshot
from ..files.signatures import stamp
from .manifest import FOLDER, LINK, Changes, Version, is_file
from .scan import Logs, Restless, walk
from .set_aside import SetAside
from .store import Add, Store, blocks_of, digest_of, lock

MOMENT = 0.4  # Without a change, after which a save counts as over.
LONG = 3600.0  # No rest counts for more, so the looks at files that nobody changes are equal.


class Known(NamedTuple):
    stamp: int
    content: str
    restored: bool  # We put it there, so it is not the job's only copy of anything.


class Ending(TypedDict):
    """How the last ranks here ended. Times are the file system's, in nanoseconds."""

    at: int  # Any later change is the user's.
    safe_before: int  # A save that the job changed after this may have been cut short.
    finished: bool  # All have exited with 0, and nobody had asked them to.


class State(TypedDict):
    """What the next run must know, too."""

    snapshots: list[Snapshot]
    place: int | None  # Set if `files` is how the first of those looked here.
    attempt: str  # For which the files were last restored. A later one is greater.
    files: dict[str, Known]
    deleted: dict[str, int]  # Those of `files` that are gone, and when they went.
    logs: list[str]
    held: list[str]
    ending: Ending | None  # None while ranks run, or we restore.


class Difference(NamedTuple):
    """From the last snapshot."""

    statuses: dict[str, os.stat_result]  # Of all but logs.
    times: dict[str, int]  # When each path was written or deleted.
    now: int
    open: set[str]
    restless: set[str]


class Look(TypedDict):
    snapshots: list[Snapshot]  # The files here are compared with the first.
    place: int | None
    attempt: str
    token: int  # Equal as long as nothing changes.
    changes: int  # By the job.
    written: int  # Of those, the files.
    files: int  # Changed or not.
    restless: int
    still_for: float  # Apart from those. 0 while a file is open.
    busiest: str
    whole: bool  # The ranks have ended, and not in the middle of a save.
    orderly: bool  # They have ended by their own choice.
    finished: bool
    is_archive: bool  # Its one file is a zip that has its end, as `torch.save` writes.


class Folder:
    """One thread at a time may use it, except for `ranks_ended` and `now`."""

    def __init__(self, workdir: str, patterns: list[str], store: Store) -> None:
        self._workdir = workdir
        self._patterns = patterns
        self._store = store
        self._clock_file = f"{store.folder}/clock"
        self._captured: dict[str, Known] = {}  # For a snapshot that does not count yet.
        self._deleted: list[str] = []  # Likewise, since the last snapshot.
        self.offered = ""  # That snapshot's id, once it is known.
        self._open_at = -float("inf")
        self.scanned_at, self._scan_interval = time.monotonic(), 0.0
        new: State = {
            "snapshots": [],
            "place": None,
            "attempt": "",
            "files": {},
            "deleted": {},
            "logs": [],
            "held": [],
            "ending": {"at": 0, "safe_before": 0, "finished": False},
        }
        self.state: State = store.read_json("state") or new
        self.state["files"] = {path: Known(*known) for path, known in self.state["files"].items()}
        self._logs = Logs(workdir, self.state["logs"], self.state["held"])
        self._restless = Restless()
        last_alive = self.now(touch=not os.path.exists(self._clock_file))
        now = self.now()
        self._clock_offset = now - time.monotonic_ns()
        if not self.state["ending"]:  # The node lost power, or its supervisor was killed.
            booted = now - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
            at = max(last_alive + 3 * 10**9, booted)
            self.state["ending"] = {"at": at, "safe_before": 0, "finished": False}
            self.save()

    def save(self) -> None:
        logs = {"logs": sorted(self._logs.known), "held": sorted(self._logs.held)}
        self._store.write("state", json.dumps({**self.state, **logs}).encode())

    def now(self, touch: bool = True) -> int:
        """By the clock that stamps the files, which on a network disk is not ours.

        It also tells a later supervisor that we were alive until then.
        """
        if touch:
            try:
                os.utime(self._clock_file)
            except FileNotFoundError:  # It is new, or the user has removed our folder.
                self._store.make_folders()
                FileIO(self._clock_file, "a").close()
        return os.stat(self._clock_file).st_mtime_ns

    def ranks_starting(self) -> None:
        self.state["ending"] = None

    def ranks_ended(self, first_end: float, orderly: bool, finished: bool) -> None:
        """`first_end` is on the monotonic clock."""
        now = time.monotonic_ns() + self._clock_offset + 10**7
        unseen = MOMENT + self._scan_interval
        safe_before = int((first_end - unseen) * 1e9) + self._clock_offset
        if self._open_at > first_end - unseen:
            safe_before = 0
        self.state["ending"] = {
            "at": now,
            "safe_before": now if orderly else safe_before,
            "finished": finished,
        }

    def compare(self) -> Difference:
        now, known = self.now(), self.state["files"]
        began = time.monotonic()
        self._clock_offset = now - time.monotonic_ns()
        statuses = walk(self._workdir, self._patterns)
        changed = {
            p: s for p, s in statuses.items() if p not in known or known[p].stamp != stamp(s)
        }
        logs = self._logs.sift(changed, known)
        statuses = {path: status for path, status in statuses.items() if path not in logs}
        times = {path: status.st_ctime_ns for path, status in changed.items() if path not in logs}
        deleted = {
            path: self.state["deleted"].get(path) or self._deleted_at(path)
            for path in known.keys() - statuses.keys()
        }
        if deleted != self.state["deleted"]:  # A folder tells the time only until its next change.
            self.state["deleted"] = deleted
            self.save()
        self._open_at = began if self._logs.open else self._open_at
        self._scan_interval, self.scanned_at = began - self.scanned_at, began
        files = {p: at for p, at in times.items() if not stat.S_ISDIR(statuses[p].st_mode)}
        restless = self._restless.among(files, now, int((MOMENT + self._scan_interval) * 1e9))
        restless |= times.keys() & set(map(os.path.dirname, restless))  # A rename changes both.
        return Difference(statuses, {**times, **deleted}, now, self._logs.open, restless)

    def look(self, difference: Difference) -> Look:
        statuses, times, now, being_written, restless = difference
        ending = self.state["ending"]
        jobs = {path: at for path, at in times.items() if not ending or at <= ending["at"]}
        files = [path for path, status in statuses.items() if stat.S_ISREG(status.st_mode)]
        latest = max(jobs.values(), default=0)
        resting_since = max((at for path, at in jobs.items() if path not in restless), default=0)
        return {
            "snapshots": self.state["snapshots"],
            "place": self.state["place"],
            "attempt": self.state["attempt"],
            "token": _token(difference),
            "changes": len(jobs),
            "written": len(jobs.keys() & files),
            "files": len(files),
            "restless": len(restless.intersection(files)),
            "still_for": 0 if being_written else min(max((now - resting_since) / 1e9, 1e-9), LONG),
            "busiest": max(
                being_written or jobs.keys() & files or jobs, key=times.__getitem__, default=""
            ),
            "whole": bool(ending and latest <= ending["safe_before"]),
            "orderly": bool(ending and ending["at"] == ending["safe_before"]),
            "finished": bool(ending and ending["finished"]),
            "is_archive": bool(ending)
            and len(files) == 1
            and zipfile.is_zipfile(f"{self._workdir}/{files[0]}"),
        }

    def capture(
        self, token: int | None, jobs: bool, check: Callable[[], None]
    ) -> tuple[Changes, bool] | None:
        """Copy the user's changes to the store, and perhaps the job's. Says if any is the user's.

        None if the files have changed since the look with this `token`. `check` may raise.
        """
        difference, ending = self.compare(), self.state["ending"]
        if token not in (None, _token(difference)) or (difference.open and not ending):
            return None
        by_user = {path for path, at in difference.times.items() if ending and at > ending["at"]}
        paths = [path for path in difference.times if jobs or path in by_user]
        statuses = {
            path: difference.statuses[path] for path in paths if path in difference.statuses
        }
        self._captured = {
            p: k
            for p, k in self._captured.items()
            if p in statuses and k.stamp == stamp(statuses[p])
        }
        needed = sum(s.st_size for path, s in statuses.items() if path not in self._captured)
        has_room = needed <= self.make_room(needed, next_save=needed)
        changes: Changes = {"written": {}, "deleted": [p for p in paths if p not in statuses]}
        with self._store.adding() as add:
            for path, status in statuses.items():
                if path not in self._captured:
                    if not (
                        content := self._take_in(path, status, add if has_room else None, check)
                    ):
                        return None
                    self._captured[path] = Known(stamp(status), content, False)
        for path, status in statuses.items():
            content, before = self._captured[path].content, self.state["files"].get(path)
            if not (path in by_user and before and before.content == content):
                changes["written"][path] = {
                    "content": content,
                    "size": status.st_size,
                    "mode": stat.S_IMODE(status.st_mode),
                    "modified": status.st_mtime_ns,
                }
        self._deleted = changes["deleted"]
        if not ending:
            self._logs.held -= statuses.keys()  # The job has closed them itself.
        return changes, not by_user.isdisjoint([*changes["written"], *changes["deleted"]])

    def make_room(self, needed: int, next_save: int) -> int:
        """Returns the room. Copies of the job's present files make way, and then the fallback."""
        store = self._store
        if store.room(next_save) < needed:
            self.name_stand_ins()
            store.discard(store.stand_ins)
        if store.room(next_save) < needed and self.state["snapshots"][1:]:
            self.prune(self.state["snapshots"][:1])
        return store.room(next_save)

    def name_stand_ins(self, but_for: Container[str] = ()) -> None:
        stand_ins = {}
        for path, known in (*self.state["files"].items(), *self._captured.items()):
            if known.content in but_for:
                continue
            with suppress(OSError):
                status = os.lstat(f"{self._workdir}/{path}")
                if stat.S_ISREG(status.st_mode) and stamp(status) == known.stamp:
                    stand_ins[known.content] = f"{self._workdir}/{path}"
        self._store.stand_ins = stand_ins

    def prune(self, snapshots: list[Snapshot]) -> None:
        captured = [known.content for known in self._captured.values()]
        self._store.prune([self.offered, *(snapshot["id"] for snapshot in snapshots)], captured)

    def adopt(self, snapshots: list[Snapshot], includes_capture: bool) -> None:
        if includes_capture:
            for path in self._deleted:
                self.state["files"].pop(path, None)
            self.state["files"].update(self._captured)
        else:
            self.state["place"] = None
        self.state["snapshots"], self._captured, self._deleted = snapshots, {}, []
        self.save()

    def restore(
        self,
        wanted: dict[str, Version],
        snapshots: list[Snapshot],
        place: int,
        attempt: str,
        check: Callable[[], None],
        spares_changes: bool = False,
    ) -> list[str]:
        """Make the files equal `wanted`. Returns where any were moved aside. `check` may raise.

        With `spares_changes`, what has been written since the last capture stays as it is.
        """
        aside = SetAside(self._workdir, self._store.home)
        turn = lock(f"{self._store.home}/restoring", wait=True)  # Among nodes that share it.
        files = self.state["files"]
        try:
            # If we are cut short, our moves must count as neither the job's saves nor the user's.
            self.state.update({"snapshots": snapshots, "place": None, "ending": None})
            self.save()
            statuses = walk(self._workdir, self._patterns)
            for path in wanted.keys() - statuses.keys():  # The patterns may have been wider.
                with suppress(FileNotFoundError, NotADirectoryError):
                    statuses[path] = os.lstat(f"{self._workdir}/{path}")
            spared = {p for p, s in statuses.items() if spares_changes and not self._known(p, s)}
            for path in sorted(statuses.keys() - spared, reverse=True):
                check()
                if path not in self._logs or path in wanted:
                    self._keep_or_remove(path, statuses[path], wanted.get(path), aside)
            for path in files.keys() - statuses.keys():
                del files[path]
            self.name_stand_ins()
            for path, version in sorted(wanted.items()):
                check()
                if not (path in files or path in spared or path in self._logs.known):
                    self._put(path, version)
            for path, version in wanted.items():  # Scripts pick the newest folder by its time.
                if version["content"] == FOLDER:
                    with suppress(PermissionError):  # A volume that is root's.
                        os.utime(
                            f"{self._workdir}/{path}", ns=(version["modified"], version["modified"])
                        )
            self.state.update({"place": place, "attempt": attempt, "deleted": {}})
            self._captured, self._deleted = {}, []
        finally:
            os.close(turn)
            self.ranks_ended(time.monotonic(), orderly=True, finished=False)
            self.save()
        return aside.folders

    def _known(self, path: str, status: os.stat_result) -> Known | None:
        records = (self.state["files"].get(path), self._captured.get(path))
        return next((one for one in records if one and one.stamp == stamp(status)), None)

    def _keep_or_remove(
        self, path: str, status: os.stat_result, version: Version | None, aside: SetAside
    ) -> None:
        files, full = self.state["files"], f"{self._workdir}/{path}"
        known = self._known(path, status)
        files.pop(path, None)
        content = known.content if known else None
        if version and not content and (status.st_size == version["size"] or not is_file(version)):
            content = _content(full, status)
        if version and content == version["content"]:
            files[path] = Known(stamp(status), version["content"], bool(known and known.restored))
        elif stat.S_ISDIR(status.st_mode) and not (version and is_file(version)):
            # It may hold a log. And one that a pattern names may be a link, or be expected.
            if os.listdir(full) or path in self._patterns:
                files[path] = Known(stamp(status), FOLDER, False)
            else:
                os.rmdir(full)
        elif known and known.restored:
            if stat.S_ISREG(status.st_mode):
                self._store.keep(known.content, full)
            os.unlink(full)
        else:
            moved = aside.move(path)
            if content and stat.S_ISREG(status.st_mode):
                self._store.keep(content, moved)

    def _put(self, path: str, version: Version) -> None:
        full, content = f"{self._workdir}/{path}", version["content"]
        os.makedirs(full if content == FOLDER else os.path.dirname(full), exist_ok=True)
        if content.startswith(LINK):
            os.symlink(content[len(LINK) :], full)
        elif content != FOLDER:
            draft = f"{os.path.dirname(full)}/.ddplaunch-restoring"
            try:
                self._store.copy_out(content, version["size"], draft)
                os.chmod(draft, version["mode"])
                os.utime(draft, ns=(version["modified"], version["modified"]))
                os.replace(draft, full)
                self._store.stand_ins[content] = full
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft)
        status = os.stat(full, follow_symlinks=content == FOLDER)
        self.state["files"][path] = Known(stamp(status), content, True)

    def _take_in(
        self, path: str, status: os.stat_result, add: Add | None, check: Callable[[], None]
    ) -> str | None:
        """Its content. None if it has changed meanwhile."""
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(status.st_mode):
                return _content(f"{self._workdir}/{path}", status)
            with FileIO(f"{self._workdir}/{path}") as file:
                if not os.path.samestat(status, os.fstat(file.fileno())):
                    return None
                blocks = blocks_of(file, status.st_size, check)
                content = add(blocks, status.st_size) if add else digest_of(blocks)
                after = os.fstat(file.fileno())  # That the job has deleted it does no harm.
            if (after.st_size, after.st_mtime_ns) == (status.st_size, status.st_mtime_ns):
                return content
        return None

    def _deleted_at(self, path: str) -> int:
        while True:
            path = os.path.dirname(path)
            with suppress(FileNotFoundError, NotADirectoryError):
                return os.stat(f"{self._workdir}/{path}").st_ctime_ns
            if not path:
                return 0


def _token(difference: Difference) -> int:
    statuses = difference.statuses
    return hash(
        frozenset(
            (p, p in statuses and stamp(statuses[p]))
            for p in difference.times.keys() - difference.restless
        )
    )


def _content(path: str, status: os.stat_result) -> str:
    if stat.S_ISDIR(status.st_mode):
        return FOLDER
    if stat.S_ISLNK(status.st_mode):
        return LINK + os.readlink(path)
    with FileIO(path) as file:
        return digest_of(blocks_of(file, status.st_size))
