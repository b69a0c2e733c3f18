"""The head's part as the run ends, or its node shuts down: the last save gets to a second node."""

from __future__ import annotations

import threading
from typing import Callable

from ..core.entries import notice, warning
from ..core.events import Event, KeepLast, KeptLast, Log
from ..core.order import Snapshot
from ..core.plan import Job
from . import spread
from .peers import Peers, Reach, in_background
from .resuming import Resumption

PATIENCE = 30.0  # `down` allows 45 s beyond `stop_grace`.
SLOW = 2.0
FIX = "It stays on the nodes that wrote it. `ddplaunch pull` it before you give them back."


class LastSave:
    """It always tells `KeptLast`, within `PATIENCE`."""

    def __init__(
        self,
        job: Job,
        credentials: str,
        order: KeepLast,
        reach: Reach,
        tell: Callable[[Event | Log], None],
    ) -> None:
        self._peers = Peers(job, credentials, order.lineup["members"])
        self._places = dict(zip(order.lineup["members"], order.lineup["places"]))
        self._reach = reach
        self._tell = tell
        self._snapshots = order.snapshots
        self._problem = f"copying it took more than {PATIENCE:g} s"
        self._is_over = threading.Event()
        in_background(self._copy)
        in_background(self._await_copy)

    def see(self, reach: Reach) -> None:
        if reach != self._reach:
            self._reach = reach
            self._peers.allow_only(reach.all)

    def cancel(self) -> None:
        self._peers.allow_only(())

    def _await_copy(self) -> None:
        if not self._is_over.wait(SLOW):
            self._tell(Log(notice("Copying the last save to a second node...")))
            self._is_over.wait(PATIENCE - SLOW)
        if self._problem:
            what = f"The last save is not safe on a second node: {self._problem}."
            self._tell(Log(warning("", what, FIX)))
        self._tell(KeptLast(self._snapshots))

    def _copy(self) -> None:
        try:
            self._snapshots, self._problem = self._take_snapshot() or self._snapshots, ""
        except Exception as trouble:
            self._problem = str(trouble)
        finally:
            self._peers.close()
            self._is_over.set()

    def _take_snapshot(self) -> list[Snapshot]:
        """With the one to fall back on. Empty unless a new save was finished."""
        members = [node for node in self._reach.all if node in self._places]
        if not any(look["changes"] for look in self._peers.call_any(members, "look_now").values()):
            return []
        resumption = Resumption(
            self._peers, members, self._places, lambda text: self._tell(Log(notice(text)))
        )
        snapshots = resumption.choices(self._snapshots)[0]
        if not snapshots or snapshots[0] in self._snapshots:
            return []
        manifest = resumption.manifest(snapshots[0])
        assert manifest
        staying, leaving = self._reach
        spread.for_safety(self._peers, staying, snapshots[0]["id"], manifest, leaving)
        return snapshots
