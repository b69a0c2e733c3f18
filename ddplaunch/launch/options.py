"""How `up` and `rerun` go about a launch."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

from ddplaunch.spec.resolved import Spec


@dataclass(frozen=True)
class Options:
    replace: bool = False  # Stop this spec's run first, if it has one.
    setup: bool = True
    overwrite: bool = False  # Let `sync` replace files that were edited on a node.
    skip_checks: Collection[str] = ()
    allow_changed_code: bool = False  # For `rerun`.
    confirm: Callable[[str], bool] | None = None  # Asked before a large upload or changed code.
    queue: bool = False  # Wait on the nodes for the runs that are in the way.

    def prepares(self, spec: Spec) -> bool:
        """Whether `sync`, `data` or `setup` will change the nodes before the job starts."""
        sets_up = self.setup and any(node.setup for node in spec.machines)
        return bool(spec.sync or spec.data or sets_up)
