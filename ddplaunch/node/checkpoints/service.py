"""Each node's part: it watches the job's files, and does what the head's copier asks."""

from __future__ import annotations

import errno
import json
import socket
import threading
import time
from contextlib import suppress
from typing import Any, Callable

from ..core.order import Snapshot
from ..core.plan import Job
from ..files import transfer
from .folder import MOMENT, Folder, Look
from .manifest import Changes, Manifest, all_versions, contents, last_sequence, seen_from
from .peers import LONGEST_CALL, Peers, at_once, in_background
from .store import Store

PAUSE, PAUSE_IN_A_SAVE = 0.25, 0.1  # Between scans, at least.
SCAN_SHARE = 0.02  # Of a core.
LONGEST_PAUSE_IN_A_SAVE = 1.5
LONGEST_SILENCE = 30.0


class Service:
    """The supervisor's calls return at once. All work on files is done on other threads."""

    def __init__(
        self, job: Job, index: int, workdir: str, credentials: str, listening: socket.socket
    ) -> None:
        self.waiting_in: list[int] | None = None  # The lineup whose ranks have yet to start here.
        self.running_in: list[int] | None = None  # Or that whose attempt is under way.
        self._snapshots: list[Snapshot] = []  # As in the head's order.
        self._job = job
        self._credentials = credentials
        self._workdir = workdir
        self._opening = threading.Lock()
        self._turn = threading.Lock()  # For the folder.
        self._wake = threading.Event()
        self._look: Look | OSError | None = None
        self._looked = threading.Condition()
        self._next_save = 0  # Its likely size.
        self._fetching: Peers | None = None
        self._has_ranks = self._has_captured = self._unsaved = self._closing = False
        self._listener = transfer.Listener(credentials, listening, str(index))
        self._watcher: threading.Thread | None = None
        in_background(self._listen)

    def see(self, snapshots: list[Snapshot]) -> None:
        if snapshots != self._snapshots:
            self._snapshots = snapshots
            self._wake.set()

    def ranks_starting(self) -> None:
        self._folder.ranks_starting()
        self._has_ranks = self._unsaved = True
        self._wake.set()

    def ranks_ended(self, first_end: float, orderly: bool, finished: bool) -> None:
        self._folder.ranks_ended(first_end, orderly, finished)
        self._has_ranks, self._unsaved = False, True
        self._wake.set()

    def close(self) -> None:
        self._closing = True
        self._wake.set()

    @property
    def is_closed(self) -> bool:
        return not (self._watcher and self._watcher.is_alive())

    def _open(self) -> None:
        """At the head's first call, so that it hears of a disk that cannot be written."""
        with self._opening:
            if not self._watcher:
                self._store = Store(self._workdir, self._job["name"])
                self._folder = Folder(self._workdir, self._job["checkpoints"], self._store)
                self._watcher = in_background(self._watch)
                in_background(self._show_life)

    def _show_life(self) -> None:
        """Even during a long copy, or a later run would take the job's changes for the user's."""
        while not self._closing:
            if not self._folder.state["ending"]:
                with suppress(OSError):
                    self._folder.now()
            time.sleep(1)

    def _watch(self) -> None:
        while True:
            began, closing = time.thread_time(), self._closing
            with self._turn:
                try:
                    self._keep_up()
                    if self._has_ranks:
                        self._publish(self._folder.look(self._folder.compare()))
                except OSError as error:
                    self._publish(error)
            if closing:
                self._publish(OSError(errno.ECANCELED, "The run has ended"))
                self._store.close()
                return
            self._pause((time.thread_time() - began) / SCAN_SHARE)
            self._wake.clear()

    def _pause(self, thrifty: float) -> None:
        look = self._look
        if not (self._has_ranks and isinstance(look, dict) and look["changes"]):
            self._wake.wait(max(PAUSE, thrifty))
            return
        pause = min(max(PAUSE_IN_A_SAVE, thrifty), LONGEST_PAUSE_IN_A_SAVE)
        until_still = MOMENT - look["still_for"] - (time.monotonic() - self._folder.scanned_at)
        if 0 < look["still_for"] <= MOMENT and until_still < pause:
            # This takes no scan of its own, since the capture fails if anything has changed.
            if not self._wake.wait(until_still) and self._look is look:
                self._publish({**look, "still_for": MOMENT + 0.001})
            pause = max(pause - max(until_still, 0), PAUSE_IN_A_SAVE)
        self._wake.wait(pause)

    def _publish(self, look: Look | OSError | None) -> None:
        with self._looked:
            if look != self._look:
                self._look = look
                self._looked.notify_all()

    def _keep_up(self) -> None:
        folder, snapshots = self._folder, self._snapshots
        if self._unsaved:
            self._store.make_folders()  # The user may have removed them.
            self._unsaved = False
            folder.save()
            if not self._has_ranks:
                folder.compare()  # It notes what the job has deleted last.
        if snapshots and snapshots[0]["sequence"] > last_sequence(folder.state["snapshots"]):
            folder.adopt(
                snapshots,
                includes_capture=self._has_captured and snapshots[0]["id"] == self._folder.offered,
            )
            self._has_captured = False
            folder.prune(snapshots)
        elif self._has_ranks:
            with suppress(FileNotFoundError):  # The scan makes our folder anew.
                folder.make_room(0, self._next_save)

    def _listen(self) -> None:
        with self._listener:
            while not self._closing:
                with suppress(TimeoutError):
                    in_background(self._serve, self._listener.accept(2))

    def _serve(self, connection: transfer.Connection) -> None:
        methods: dict[str, Callable[..., Any]] = {
            "manifest": lambda snapshot: self._store.manifest(snapshot),
            "next_look": self._next_look,
            "look_now": self._look_now,
            "capture": self._capture,
            "offer": self._offer,
            "fetch": self._fetch,
            "restore": self._restore,
        }
        with suppress(OSError), connection:
            connection.set_timeout(LONGEST_CALL)
            while True:
                method, arguments = json.loads(connection.receive())
                if method == "send":
                    self._open()
                    for message in self._store.send(arguments[0]):
                        connection.send(message)
                    continue
                try:
                    self._open()
                    answer = [methods[method](*arguments), None]
                except OSError as error:
                    where = f" ({error.filename})" if error.filename else ""
                    answer = [None, f"{error.strerror or error}{where}"]
                except Exception as bug:  # Copying may fail, but the job must not.
                    answer = [None, f"a bug in ddplaunch, {bug!r}"]
                connection.send(json.dumps(answer).encode())

    def _next_look(self, last: Look | None) -> Look | None:
        """It waits for news, but not for ever, since the head may have hung up."""
        with self._looked:
            self._looked.wait_for(lambda: self._look != last, LONGEST_SILENCE)
            if isinstance(self._look, OSError):
                raise self._look
            return self._look

    def _look_now(self) -> Look:
        with self._turn:
            self._keep_up()
            return self._folder.look(self._folder.compare())

    def _capture(self, token: int | None, jobs: bool) -> tuple[Changes, bool] | None:
        def check() -> None:
            if self._closing:
                raise OSError(errno.ECANCELED, "The run has ended")

        with self._turn:
            self._store.make_folders()
            self._folder.offered, self._has_captured = "", True
            if self._folder.state["snapshots"]:  # What an abandoned snapshot has left.
                self._folder.prune(self._folder.state["snapshots"])
            return self._folder.capture(token, jobs, check)

    def _offer(self, snapshot: str, text: str) -> tuple[list[str], int]:
        """Which of a manifest's contents are here, and how many more bytes there is room for."""
        manifest: Manifest = json.loads(text)
        with self._turn:
            self._store.make_folders()
            self._folder.name_stand_ins(but_for=self._store.copies())
            self._next_save = manifest["saved_bytes"]
            sizes, held = contents(all_versions(manifest)), self._store.held()
            needed = sum(size for content, size in sizes.items() if content not in held)
            room = self._folder.make_room(needed, self._next_save)
            self._store.add_manifest(snapshot, text, sizes.keys())
            self._folder.offered = snapshot
            return list(self._store.held() & sizes.keys()), room

    def _fetch(self, sources: dict[str, list[tuple[str, int]]]) -> None:
        """From all sources at once. Each passes a content on as it gets it."""
        peers = Peers(self._job, self._credentials)
        abandoned, self._fetching = self._fetching, peers
        if abandoned:
            abandoned.allow_only(())

        def fetch(source: int) -> None:
            wanted = sources[str(source)]
            try:
                connection = peers.send(source, "send", wanted, timeout=transfer.STALL_TIMEOUT)
                self._store.receive(wanted, connection.receive)
            except OSError:
                peers.allow_only(())
                raise

        self._store.expect({content for wanted in sources.values() for content, _ in wanted})
        try:
            at_once(fetch, map(int, sources))
        finally:
            if self._fetching is peers:
                self._store.expect(())
            peers.close()

    def _restore(
        self,
        lineup: list[int],
        snapshots: list[Snapshot],
        place: int,
        attempt: str,
        is_under_way: bool,
    ) -> list[str]:
        def check() -> None:
            if lineup != (self.running_in if is_under_way else self.waiting_in):
                raise OSError(errno.ECANCELED, "The attempt was given up")

        with self._turn:
            check()
            if not (manifest := self._store.manifest(snapshots[0]["id"])):
                raise FileNotFoundError(errno.ENOENT, "The snapshot's list of files is missing")
            wanted = seen_from(manifest, place)
            try:
                aside = self._folder.restore(wanted, snapshots, place, attempt, check, is_under_way)
            finally:
                if self._has_ranks:
                    self.ranks_starting()
            self._publish(None)
            self._folder.offered, self._has_captured = "", False
            self._folder.prune(snapshots)
            return aside
