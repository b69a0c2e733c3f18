"""The head's part, for one attempt: it restores a snapshot, and then takes one after each save."""

from __future__ import annotations

import threading
import time
from typing import Callable, Mapping

from ..core.entries import notice, warning
from ..core.events import Event, Log, Prepare, Prepared, Saved
from ..core.order import Snapshot
from ..core.plan import Job
from . import manifest as manifests
from . import spread
from .folder import Look
from .lookout import Lookout
from .manifest import EMPTY
from .peers import Peers, Reach, Silent, Trouble, in_background
from .resuming import Resumption
from .saves import is_still
from .scan import may_cover

NEVER_STILL = 60.0
RETRY = 5.0
SLOW = 3.0
BRINGING = "Bringing all nodes to the same checkpoints..."


class Copier:
    def __init__(
        self,
        job: Job,
        credentials: str,
        order: Prepare,
        reach: Reach,
        tell: Callable[[Event | Log], None],
    ) -> None:
        self.lineup = order.lineup
        self._peers = Peers(job, credentials, order.lineup["members"])
        self._places = dict(zip(order.lineup["members"], order.lineup["places"]))
        self._attempt = f"{job['run']} {order.lineup['attempt']:07}"
        self._patterns = job["checkpoints"]
        self._reach = reach
        self._tell = tell
        self._snapshots = order.snapshots
        self._manifest = EMPTY  # Of the first of those.
        self._last_copy_took = 0.0
        self._warned = ""
        self._changing_since: float | None = None
        self._spread_over: list[int] = []  # The nodes that were offered the first snapshot.
        self._sharing: list[Callable[[str], None]] = []
        self._cancelled = threading.Event()
        self._news = threading.Event()
        self._lookout = Lookout(Peers(job, credentials), self._places, self._news)
        in_background(self._run, order.fall_back)

    def see(self, reach: Reach) -> None:
        if reach != self._reach:
            self._reach = reach
            self._peers.allow_only(reach.all)
            self._lookout.see(reach.staying)
            self._news.set()

    def share(self, done: Callable[[str], None]) -> None:
        """Between two stages of an attempt. `done` gets the problem, or an empty text."""
        self._sharing.append(done)
        self._news.set()

    def cancel(self) -> None:
        self._cancelled.set()
        self._peers.allow_only(())
        self._lookout.close()
        self._news.set()

    def _run(self, fall_back: bool) -> None:
        attempt = self.lineup["attempt"]
        slow = threading.Timer(SLOW, self._say, [BRINGING])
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
        resumption = Resumption(peers, self._reach.all, self._places, self._say)
        if fall_back:
            self._say(
                "The last attempt failed soon after it resumed, so the other snapshot is tried."
            )
        choices = [known[::-1], known] if fall_back else resumption.choices(known)
        snapshots, manifest = resumption.spread(choices)
        self._put_in_place(snapshots, is_under_way=False)
        self._snapshots, self._manifest = snapshots, manifest
        is_own = any(may_cover(one, path) for path in manifest["entries"] for one in self._patterns)
        if snapshots[0]["files"] and is_own:
            self._tell(Log({"kind": "resume", "snapshot": snapshots[0]}))
        elif snapshots[0]["files"]:  # Our copies may have been all that was left of it.
            newest = snapshots[0]["newest"]
            self._say(f"An earlier run's save, {newest}, is now on all nodes. It is not resumed.")
        elif self.lineup["attempt"]:
            self._say("There is no checkpoint to resume from, so the job starts afresh.")

    def _put_in_place(self, snapshots: list[Snapshot], is_under_way: bool) -> None:
        lineup = [self.lineup["attempt"], self.lineup["term"]]
        calls = {
            node: [lineup, snapshots, place, self._attempt, is_under_way]
            for node, place in self._places.items()
        }
        for node, aside in self._peers.call_each("restore", calls).items():
            if aside:
                name = self._peers.name(node)
                self._say(f"{name}: other files were moved to {' and '.join(aside)}.")

    def _keep_copying(self) -> None:
        self._lookout.start()
        retry_at = None
        while True:
            self._news.wait(retry_at and retry_at - time.monotonic())
            self._news.clear()
            if self._cancelled.is_set():
                return
            while self._sharing:
                self._sharing.pop(0)(self._share())
            if retry_at and time.monotonic() < retry_at:
                continue
            try:
                retry_at = None
                if self._hears_all_members:
                    self._copy_if_still(self._lookout.looks())
            except Exception as trouble:
                if self._cancelled.wait(RETRY / 5):
                    return
                if self._hears_all_members:  # Or the user has been told already.
                    self._warn(f"The latest checkpoint is not safe on a second node: {trouble}.")
                retry_at = time.monotonic() + RETRY

    @property
    def _hears_all_members(self) -> bool:
        return self._places.keys() <= set(self._reach.staying)

    def _copy_if_still(self, looks: dict[int, Look]) -> None:
        is_current = self._are_current(looks)
        changed = [look for look in looks.values() if is_current and look["changes"]]
        self._changing_since = (self._changing_since or time.monotonic()) if changed else None
        waited = time.monotonic() - (self._changing_since or time.monotonic())
        if changed and is_still(self._manifest, self._snapshots[0], looks.values(), waited):
            self._take_snapshot({node: look["token"] for node, look in looks.items()})
        elif waited > NEVER_STILL and waited > 10 * self._last_copy_took:
            busy = min(changed, key=lambda look: look["still_for"])["busiest"]
            self._warn(f"No snapshot can be taken, since {busy} is always being written.")
        elif not changed and self._spread_over != self._reach.staying:  # A holder may have gone.
            self._spread_over = self._reach.staying
            spread.for_safety(
                self._peers, self._spread_over, self._snapshots[0]["id"], self._manifest
            )

    def _are_current(self, looks: dict[int, Look]) -> bool:
        """A member learns of a new snapshot from the head's order, a little after us."""
        return looks.keys() == self._places.keys() and all(
            look["snapshots"][:1] == self._snapshots[:1] for look in looks.values()
        )

    def _take_snapshot(self, tokens: Mapping[int, int | None]) -> bool:
        """The capture is a second look: if nothing has changed, all were still at once."""
        began, taken_at, nodes = time.monotonic(), time.time(), self._reach.staying
        captured = self._peers.call_each("capture", {n: [t, True] for n, t in tokens.items()})
        if not all(captured.values()):
            return False
        changes = {self._places[node]: change for node, (change, _) in captured.items()}
        if not any(change["written"] or change["deleted"] for change in changes.values()):
            return True
        manifest = manifests.apply(self._manifest, changes, self._attempt, self._places.values())
        snapshot = manifests.describe(manifest, self._snapshots, taken_at)
        spread.for_safety(self._peers, nodes, snapshot["id"], manifest)
        self._snapshots, self._manifest = [snapshot, self._snapshots[0]], manifest
        self._spread_over, self._changing_since, self._warned = nodes, None, ""
        self._last_copy_took = time.monotonic() - began
        self._tell(Saved(self.lineup["attempt"], snapshot))
        return True

    def _share(self) -> str:
        slow = threading.Timer(SLOW, self._say, [BRINGING])
        slow.start()
        try:
            while len(self._places) > 1 and not self._cancelled.is_set():
                try:
                    self._snapshot_now()
                    self._bring_members()
                    break
                except Silent:  # It comes back, or the attempt ends.
                    self._cancelled.wait(RETRY / 5)
        except Exception as trouble:
            return f"the checkpoints could not be brought to all nodes: {trouble}"
        finally:
            slow.cancel()
        return ""

    def _bring_members(self) -> None:
        peers, manifest, name = self._peers, self._manifest, self._snapshots[0]["id"]
        chains = spread.for_members(peers, self._reach.staying, name, manifest, self._places)
        spread.pass_along(peers, manifest, chains)
        self._put_in_place(self._snapshots, is_under_way=True)
        self._manifest = manifests.seen_by_all(manifest)

    def _snapshot_now(self) -> None:
        """No rank runs, so files need not rest first. But another program may have one open."""
        deadline = time.monotonic() + NEVER_STILL
        while True:
            looks = self._peers.call_each("look_now", dict.fromkeys(self._places, ()))
            busy = [look["busiest"] for look in looks.values() if not look["still_for"]]
            if self._are_current(looks) and not busy and self._take_snapshot(dict.fromkeys(looks)):
                return
            if self._cancelled.wait(0.1) or time.monotonic() > deadline:
                raise Trouble(f"{busy[0] if busy else 'a file'} is still being written")

    def _say(self, text: str) -> None:
        self._tell(Log(notice(text)))

    def _warn(self, what: str) -> None:
        if what != self._warned:
            self._warned = what
            fix = (
                "The job goes on, and the last good snapshot is kept. `ddplaunch status` shows it."
            )
            self._tell(Log(warning("", what, fix)))
