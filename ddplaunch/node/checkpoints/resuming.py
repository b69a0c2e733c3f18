"""The head's part before an attempt: it chooses a snapshot, and brings all members to it."""

from __future__ import annotations

import time
from typing import Callable, Collection

from ..core.order import Snapshot
from . import manifest as manifests
from . import spread
from .folder import Look
from .manifest import EMPTY, Changes, Manifest
from .peers import Peers, Trouble
from .saves import is_whole

WORTH_ANNOUNCING = 500e6
START_AFRESH = "To go on with the files as they are, remove .ddplaunch/checkpoints on every node"


class Resumption:
    """A list of snapshots is the one to resume from, and then any to fall back on."""

    def __init__(
        self,
        peers: Peers,
        nodes: Collection[int],
        places: dict[int, int],
        say: Callable[[str], None],
    ) -> None:
        self._peers = peers
        self._nodes = nodes
        self._places = places
        self._say = say
        self._manifests: dict[str, Manifest] = {}

    def choices(self, known: list[Snapshot]) -> list[list[Snapshot]]:
        """The best first. `known` is empty until this run has restored a snapshot."""
        looks: dict[int, Look] = self._peers.call_any(self._nodes, "look_now")
        is_first = not known
        if is_first and looks:
            known = max(looks.values(), key=_recency)["snapshots"]
        base = self.manifest(known[0]) if known else EMPTY
        if not base:
            return [known[1:]]
        before = max((look["attempt"] for look in looks.values()), default="")
        writers = {
            node: look
            for node, look in looks.items()
            if (look["snapshots"][:1], look["attempt"]) == (known[:1], before)
        }
        places = {
            node: look["place"] for node, look in writers.items() if look["place"] is not None
        }
        by_place = {place: writers[node] for node, place in places.items()}
        trusted = list(places) if known and is_whole(base, known[0], by_place) else []
        if is_first:
            places = {**self._places, **places}
            has_saved = any(writers[node]["written"] for node in trusted)
            known = _for_new_run(known, has_saved)
        try:
            present = self._present_state(known, places, trusted, before)
        except Trouble as trouble:
            if is_first:  # The user's changes would be undone.
                raise
            self._say(f"The latest save cannot be used: {trouble}.")
            present = []
        if is_first and trusted and all(writers[node]["finished"] for node in trusted):
            # No save was under way, so a failure is not the snapshot's fault.
            return [present[:1], known[:1], known[1:]]
        return [present, known, known[1:]]

    def spread(self, choices: list[list[Snapshot]]) -> tuple[list[Snapshot], Manifest]:
        """The first choice whose files can all be had."""
        trouble = Trouble("its list of files is on no node that answers")
        for snapshots in filter(None, choices):
            if manifest := self.manifest(snapshots[0]):
                try:
                    chains = spread.for_members(
                        self._peers, self._nodes, snapshots[0]["id"], manifest, self._places
                    )
                except spread.Incomplete as incomplete:
                    trouble = incomplete
                    continue
                if (size := spread.size_of(manifest, chains)) > WORTH_ANNOUNCING:
                    self._say(f"Copying {size / 1e9:.1f} GB to the nodes that lack it.")
                spread.pass_along(self._peers, manifest, chains)
                return snapshots, manifest
        raise Trouble(f"{trouble}. {START_AFRESH}")

    def manifest(self, snapshot: Snapshot) -> Manifest | None:
        name = snapshot["id"]
        for node in self._nodes:
            if name not in self._manifests and (
                found := self._peers.call_any([node], "manifest", name).get(node)
            ):
                self._manifests[name] = found
        return self._manifests.get(name)

    def _present_state(
        self, known: list[Snapshot], places: dict[int, int], trusted: list[int], attempt: str
    ) -> list[Snapshot]:
        """With the user's changes since the last snapshot, and the job's on the trusted nodes."""
        base = self.manifest(known[0]) if known else EMPTY
        if not base:
            return []
        calls = {node: [None, node in trusted] for node in places}
        captured = self._peers.call_each("capture", calls)
        if not all(captured.values()):
            raise Trouble("files under `checkpoints` are being changed by another program")
        changes: dict[int, Changes] = {}
        for node, (change, _) in captured.items():
            merged = changes.setdefault(places[node], {"written": {}, "deleted": []})
            merged["written"].update(change["written"])
            merged["deleted"] += change["deleted"]
        manifest = manifests.apply(
            base, changes, attempt, {*places.values(), *self._places.values()}
        )
        if known and manifest["entries"] == base["entries"]:
            return []
        by_user = any(by_user for _, by_user in captured.values())
        if by_user:  # That was no save, and says nothing of what the next will be like.
            manifest = {**base, "entries": manifest["entries"]}
        snapshot = manifests.describe(manifest, known, time.time())
        self._manifests[snapshot["id"]] = manifest
        # Falling back must not bring back what the user has deleted or replaced.
        return [snapshot, *([] if by_user else known[:1])]


def _recency(look: Look) -> tuple[int, str]:
    return manifests.last_sequence(look["snapshots"]), look["attempt"]


def _for_new_run(known: list[Snapshot], has_saved: bool) -> list[Snapshot]:
    """A fallback that led to no save ends with its run, since the script may have been at fault.

    For the same reason a new run does not fall back on nothing.
    """
    if not has_saved:
        known = sorted(known, key=lambda snapshot: -snapshot["sequence"])
    return [*known[:1], *(snapshot for snapshot in known[1:] if snapshot["files"])]
