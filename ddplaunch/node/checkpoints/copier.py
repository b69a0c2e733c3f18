"""The head's part, for one attempt: it restores a snapshot, and then takes one after each save."""

from __future__ import annotations

import threading
import time
from typing import Callable, Collection

from ..core.entries import notice, warning
from ..core.events import Event, Log, Prepare, Prepared, Saved
from ..core.plan import Job
from . import manifest as manifests
from . import spread
from .folder import Look
from .lookout import Lookout
from .manifest import EMPTY
from .peers import Peers, Trouble, in_background
from .resuming import Resumption
from .saves import is_still

NEVER_STILL = 60.0
RETRY = 5.0
SLOW = 3.0


class Copier:
    def __init__(
        self,
        job: Job,
        credentials: str,
        order: Prepare,
        reachable: Collection[int],
        tell: Callable[[Event | Log], None],
    ) -> None:
        self.lineup = order.lineup
        self._job = job
        self._peers = Peers(job, credentials, order.lineup["members"])
        self._places = dict(zip(order.lineup["members"], order.lineup["places"]))
        self._attempt = f"{job['run']} {order.lineup['attempt']:07}"
        self._reachable = reachable
        self._tell = tell
        self._snapshots = order.snapshots
        self._manifest = EMPTY  # Of the first of those.
        self._last_copy_took = 0.0
        self._warned = ""
        self._cancelled = threading.Event()
        self._news = threading.Event()
        self._lookout = Lookout(Peers(job, credentials), self._places, self._news)
        in_background(self._run, order.fall_back)

    def see(self, reachable: Collection[int]) -> None:
        if reachable != self._reachable:
            self._reachable = reachable
            self._peers.allow_only(reachable)
            self._lookout.see(reachable)
            self._news.set()

    def cancel(self) -> None:
        self._cancelled.set()
        self._peers.allow_only(())
        self._lookout.close()
        self._news.set()

    def _run(self, fall_back: bool) -> None:
        attempt = self.lineup["attempt"]
        slow = threading.Timer(SLOW, self._say, ["Bringing all nodes to the same checkpoints..."])
        slow.start()
        try:
            try:
                self._restore(fall_back)
            except Trouble:
                # A damaged copy is gone by now, and a spare may have stopped answering.
                self._restore(fall_back)
        except Exception as trouble:
            self._tell(Prepared(attempt, [], f"the checkpoints could not be restored: {trouble}"))
        else:
            slow.cancel()
            self._tell(Prepared(attempt, self._snapshots, ""))
            self._keep_copying()
        finally:
            slow.cancel()
            self._peers.close()

    def _restore(self, fall_back: bool) -> None:
        peers, known = self._peers, self._snapshots
        resumption = Resumption(peers, self._reachable, self._places, self._say)
        if fall_back:
            self._say(
                "The last attempt failed soon after it resumed, so the other snapshot is tried."
            )
        choices = [known[::-1], known] if fall_back else resumption.choices(known)
        snapshots, manifest = resumption.spread(choices)
        lineup = [self.lineup["attempt"], self.lineup["term"]]
        calls = {
            node: [lineup, snapshots, place, self._attempt] for node, place in self._places.items()
        }
        for node, aside in peers.call_each("restore", calls).items():
            if aside:
                self._say(f"{peers.name(node)}: other files were moved to {' and '.join(aside)}.")
        self._snapshots, self._manifest = snapshots, manifest
        if snapshots[0]["files"]:
            self._tell(Log({"kind": "resume", "snapshot": snapshots[0]}))
        elif self.lineup["attempt"]:
            self._say("There is no checkpoint to resume from, so the job starts afresh.")

    def _keep_copying(self) -> None:
        spread_over: set[int] = set()
        changing_since = None
        self._lookout.start()
        while self._news.wait() and not self._cancelled.is_set():
            self._news.clear()
            try:
                looks = self._lookout.looks()
                current = looks.keys() == self._places.keys() and all(
                    look["snapshots"][:1] == self._snapshots[:1] for look in looks.values()
                )
                changed = [look for look in looks.values() if current and look["changes"]]
                changing_since = (changing_since or time.monotonic()) if changed else None
                waited = time.monotonic() - (changing_since or time.monotonic())
                if changed and is_still(self._manifest, self._snapshots[0], looks.values(), waited):
                    if self._take_snapshot(looks):
                        spread_over, changing_since, self._warned = set(self._reachable), None, ""
                elif waited > NEVER_STILL and waited > 10 * self._last_copy_took:
                    busy = min(changed, key=lambda look: look["still_for"])["busiest"]
                    self._warn(f"No snapshot can be taken, since {busy} is always being written.")
                elif not changed and spread_over != set(self._reachable):  # A holder may have gone.
                    spread_over = set(self._reachable)
                    spread.for_safety(
                        self._peers, spread_over, self._snapshots[0]["id"], self._manifest
                    )
            except Exception as trouble:
                if self._cancelled.wait(RETRY / 5):
                    return
                if set(self._places) <= set(self._reachable):  # Or the user has been told already.
                    self._warn(f"The latest checkpoint is not safe on a second node: {trouble}.")
                self._cancelled.wait(RETRY)
                self._news.set()

    def _take_snapshot(self, looks: dict[int, Look]) -> bool:
        """The capture is a second look: if nothing has changed, all were still at once."""
        began, taken_at = time.monotonic(), time.time()
        calls = {node: [look["token"], True] for node, look in looks.items()}
        captured = self._peers.call_each("capture", calls)
        if not all(captured.values()):
            return False
        changes = {self._places[node]: change for node, (change, _) in captured.items()}
        manifest = manifests.apply(self._manifest, changes, self._attempt, self._places.values())
        snapshot = manifests.describe(manifest, self._snapshots, taken_at)
        spread.for_safety(self._peers, self._reachable, snapshot["id"], manifest)
        self._snapshots, self._manifest = [snapshot, self._snapshots[0]], manifest
        self._last_copy_took = time.monotonic() - began
        self._tell(Saved(self.lineup["attempt"], snapshot))
        return True

    def _say(self, text: str) -> None:
        self._tell(Log(notice(text)))

    def _warn(self, what: str) -> None:
        if what != self._warned:
            self._warned = what
            fix = (
                "The job goes on, and the last good snapshot is kept. `ddplaunch status` shows it."
            )
            self._tell(Log(warning("", what, fix)))
