"""The head's part, for one attempt: it restores a snapshot, and then takes one after each save."""

from __future__ import annotations

import threading
import time
from typing import Callable, Collection

from ..core.entries import notice, warning
from ..core.events import Event, Log, Prepare, Prepared, Saved
from ..core.order import Snapshot
from ..core.outcome import seconds_text
from ..core.plan import Job
from . import manifest as manifests
from . import spread
from .folder import MOMENT, Look
from .manifest import EMPTY, Changes, Manifest
from .peers import Peers, Trouble, in_background

POLL = 0.15
PARTIAL_SAVE = 3.0  # In place of `MOMENT`, for a save with fewer files than the one before.
NEVER_STILL = 60.0
RETRY = 5.0
WORTH_ANNOUNCING = 500e6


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
        self._peers = Peers(job, credentials)
        self._places = dict(zip(order.lineup["members"], order.lineup["places"]))
        self._attempt = f"{job['run']} {order.lineup['attempt']:07}"
        self._reachable = reachable
        self._tell = tell
        self._snapshots = order.snapshots
        self._manifest = EMPTY  # Of the first of those.
        self._unspread = "", EMPTY  # A new snapshot, of which no node has the manifest yet.
        self._last_copy_took = 0.0
        self._warned = ""
        self._cancelled = threading.Event()
        in_background(self._run, order.fall_back)

    def see(self, reachable: Collection[int]) -> None:
        self._reachable = reachable
        self._peers.allow_only(reachable)

    def cancel(self) -> None:
        self._cancelled.set()
        self._peers.allow_only(())

    def _run(self, fall_back: bool) -> None:
        attempt = self.lineup["attempt"]
        try:
            try:
                self._restore(fall_back)
            except (
                Trouble
            ):  # A damaged copy is gone by now, and a spare may have stopped answering.
                self._restore(fall_back)
        except Exception as trouble:
            self._tell(Prepared(attempt, [], f"the checkpoints could not be restored: {trouble}"))
        else:
            self._tell(Prepared(attempt, self._snapshots, ""))
            self._keep_copying()
        finally:
            self._peers.close()

    def _restore(self, fall_back: bool) -> None:
        peers, known = self._peers, self._snapshots or self._from_earlier_run()
        if fall_back:
            choices = [known[::-1], known]
            self._say(
                "The last attempt failed soon after it resumed, so the other snapshot is tried."
            )
        else:
            choices = [*self._with_present_state(known), known, known[1:]]
        trouble = Trouble("its list of files is on no node that answers")
        for snapshots in filter(None, choices):
            if manifest := self._find_manifest(snapshots[0]["id"]):
                try:
                    spread.for_members(
                        peers,
                        self._reachable,
                        snapshots[0]["id"],
                        manifest,
                        self._places,
                        self._announce,
                    )
                    break
                except spread.Incomplete as incomplete:
                    trouble = incomplete
        else:
            fix = "To go on with the files as they are, remove .ddplaunch/checkpoints on every node"
            raise Trouble(f"{trouble}. {fix}")
        lineup = [self.lineup["attempt"], self.lineup["term"]]
        calls = {
            node: [lineup, snapshots, place, self._attempt] for node, place in self._places.items()
        }
        for node, aside in peers.call_each("restore", calls).items():
            if aside:
                self._say(f"{peers.name(node)}: other files were moved to {aside}.")
        self._snapshots, self._manifest = snapshots, manifest
        if snapshots[0]["files"]:
            self._tell(Log({"kind": "resume", "snapshot": snapshots[0]}))
        elif self.lineup["attempt"]:
            self._say("There is no checkpoint to resume from, so the job starts afresh.")

    def _from_earlier_run(self) -> list[Snapshot]:
        histories: list[list[Snapshot]] = list(
            self._peers.call_any(self._reachable, "history").values()
        )
        return max(histories, key=_next_sequence, default=[])

    def _with_present_state(self, known: list[Snapshot]) -> list[list[Snapshot]]:
        """A snapshot of the user's changes since the last, and of the job's if they are whole."""
        base = self._find_manifest(known[0]["id"]) if known else EMPTY
        if not base:
            return []
        looks: dict[int, Look] = self._peers.call_any(self._reachable, "look_now")
        last = known[0]["id"] if known else None
        before = max((look["attempt"] for look in looks.values()), default="")
        writers = {
            node: look["place"]
            for node, look in looks.items()
            if (look["snapshot"], look["attempt"]) == (last, before) and look["place"] is not None
        }
        trusted = _is_whole(base, known, [looks[node] for node in writers], set(writers.values()))
        places = {**(self._places if not self.lineup["attempt"] else {}), **writers}
        calls = {node: [None, trusted and node in writers, True] for node in places}
        try:
            captured = self._peers.call_each("capture", calls)
        except Trouble as trouble:
            if not known or not self.lineup["attempt"]:
                raise
            self._warn(f"The latest save cannot be used: {trouble}.")
            return []
        if not all(captured.values()):
            raise Trouble("files under `checkpoints` are being changed by another program")
        changes: dict[int, Changes] = {}
        for node, (change, _) in captured.items():
            merged = changes.setdefault(places[node], {"written": {}, "deleted": []})
            merged["written"].update(change["written"])
            merged["deleted"] += change["deleted"]
        by_user = any(by_user for _, by_user in captured.values())
        manifest = manifests.apply(
            base, changes, before, {*places.values(), *self._places.values()}
        )
        if known and manifest["entries"] == base["entries"]:
            return []
        snapshot = manifests.describe(manifest, _next_sequence(known), time.time())
        self._unspread = snapshot["id"], manifest
        # Falling back must not bring back what the user has deleted or replaced.
        return [[snapshot, *([] if by_user else known[:1])]]

    def _find_manifest(self, snapshot: str) -> Manifest | None:
        if self._unspread[0] == snapshot:
            return self._unspread[1]
        for node in self._reachable:
            if found := self._peers.call_any([node], "manifest", snapshot).get(node):
                manifest: Manifest = found
                return manifest
        return None

    def _keep_copying(self) -> None:
        spread_over: set[int] = set()
        changing_since = None
        pause = POLL
        while not self._cancelled.wait(pause):
            pause = POLL
            try:
                looks = self._peers.call_each("look", dict.fromkeys(self._places, ()))
                current = all(
                    look and look["snapshot"] == self._snapshots[0]["id"] for look in looks.values()
                )
                changed = [look for look in looks.values() if current and look["changes"]]
                changing_since = (changing_since or time.monotonic()) if changed else None
                waited = time.monotonic() - (changing_since or time.monotonic())
                if changed and _is_still(
                    self._manifest, self._snapshots[0], looks.values(), waited
                ):
                    if self._take_snapshot(looks):
                        spread_over, changing_since, self._warned = set(self._reachable), None, ""
                elif waited > NEVER_STILL and waited > 10 * self._last_copy_took:
                    self._warn(
                        f"The checkpoints have not been still for {seconds_text(NEVER_STILL)}."
                    )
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
                pause = RETRY

    def _take_snapshot(self, looks: dict[int, Look]) -> bool:
        """The capture is a second look: if nothing has changed, all were still at once."""
        began, taken_at = time.monotonic(), time.time()
        calls = {node: [look["token"], True, True] for node, look in looks.items()}
        captured = self._peers.call_each("capture", calls)
        if not all(captured.values()):
            return False
        changes = {self._places[node]: change for node, (change, _) in captured.items()}
        manifest = manifests.apply(self._manifest, changes, self._attempt, self._places.values())
        snapshot = manifests.describe(manifest, _next_sequence(self._snapshots), taken_at)
        spread.for_safety(self._peers, self._reachable, snapshot["id"], manifest)
        self._snapshots, self._manifest = [snapshot, self._snapshots[0]], manifest
        self._last_copy_took = time.monotonic() - began
        self._tell(Saved(self.lineup["attempt"], snapshot))
        return True

    def _announce(self, size: int) -> None:
        if size > WORTH_ANNOUNCING:
            self._say(f"Copying {size / 1e9:.1f} GB of checkpoints to the nodes that lack them.")

    def _say(self, text: str) -> None:
        self._tell(Log(notice(text)))

    def _warn(self, what: str) -> None:
        if what != self._warned:
            self._warned = what
            fix = (
                "The job goes on, and the last good snapshot is kept. `ddplaunch status` shows it."
            )
            self._tell(Log(warning("", what, fix)))


def _next_sequence(snapshots: list[Snapshot]) -> int:
    return 1 + max((snapshot["sequence"] for snapshot in snapshots), default=0)


def _is_still(last: Manifest, snapshot: Snapshot, looks: Collection[Look], waited: float) -> bool:
    """Whether no save seems to be under way."""
    changed = [look for look in looks if look["changes"]]
    is_partial = sum(look["written"] for look in changed) < last["saved_files"]
    needed = PARTIAL_SAVE if is_partial and waited < PARTIAL_SAVE else MOMENT
    if _is_one_file(changed) and (
        snapshot["files"] == 1 or (not snapshot["files"] and waited > PARTIAL_SAVE)
    ):
        needed = 0  # It has no other to agree with, and may be saved too often ever to be still.
    return all(look["still_for"] > needed for look in looks)


def _is_whole(last: Manifest, known: list[Snapshot], looks: list[Look], places: set[int]) -> bool:
    """Whether what the job has changed since the last snapshot is a finished save."""
    changed = [look for look in looks if look["changes"]]
    if not places.issuperset(last["writers"]):
        return False
    if all(look["orderly"] for look in changed):
        return True
    if _is_one_file(changed) and changed[0]["is_archive"] and known[0]["files"] == 1:
        return True
    is_partial = sum(look["written"] for look in changed) < last["saved_files"]
    return all(look["whole"] for look in changed) and not is_partial


def _is_one_file(changed: list[Look]) -> bool:
    return [look["files"] for look in changed] == [1]
