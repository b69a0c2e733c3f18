"""Brings a run's `results` home when it ends, and meanwhile has its `on_exit` wait."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ddplaunch.errors import Error, Problem
from ddplaunch.events import Notice
from ddplaunch.node.core.timing import RESULTS_LEASE
from ddplaunch.node.state.control import Word
from ddplaunch.remote.cluster import Cluster
from ddplaunch.run.record.folder import Record
from ddplaunch.spec.run_id import with_run_id
from ddplaunch.units import size

FOLDER = "pulled"


class Results:
    def __init__(self, cluster: Cluster, record: Record, tell: Callable[[Word], object]) -> None:
        self.is_stuck = False  # Some are still on a node that answers.
        self._cluster = cluster
        self._record = record
        self._tell = tell
        self._mark = record.path / "results-fetched"
        self._thread: threading.Thread | None = None
        self._is_final = False

    def begin(self, is_final: bool) -> None:
        """The run has ended. Unless that `is_final`, it is only one node's view."""
        is_busy = self._thread and self._thread.is_alive()
        if self._record.spec.results and not (is_busy or self._is_final or self._mark.exists()):
            self._is_final = is_final
            self._thread = threading.Thread(target=self._fetch_and_hold, daemon=True)
            self._thread.start()

    def finish(self) -> None:
        for _ in range(2):  # The first may have begun too early.
            if self._thread:
                self._thread.join()
            self.begin(is_final=True)

    def _fetch_and_hold(self) -> None:
        done = threading.Event()

        def hold() -> None:
            while self._record.spec.on_exit and not done.is_set():
                self._tell("fetching")
                done.wait(RESULTS_LEASE / 4)

        threading.Thread(target=hold, daemon=True).start()
        try:
            is_stuck = not self._fetch()
        finally:
            done.set()
        if self._record.spec.on_exit:
            self._tell("not-fetched" if is_stuck else "fetched")
        self.is_stuck = is_stuck

    def _fetch(self) -> bool:
        """Whether all that can be had is here."""
        from ddplaunch.workdir.api import pull_from
        from ddplaunch.workdir.pull import Incomplete
        from ddplaunch.workdir.pull.merge import Clash

        spec, say = with_run_id(self._record.spec, self._record.id), self._cluster.listener
        folder = Path(spec.folder, FOLDER)
        try:
            with suppress(OSError):
                folder.mkdir()
                (folder / ".gitignore").write_text("*\n")  # Or `sync` would send them back.
            try:
                report = pull_from(self._cluster, spec, spec.results, folder, merge=True)
            except Clash as clash:
                say(Notice(f"Each node's results get a folder, since {clash.problems[0].what}"))
                report = pull_from(self._cluster, spec, spec.results, folder, merge=False)
        except Error as error:
            for problem in error.problems:
                say(replace(problem, warning=True))
            if is_stuck := not isinstance(error, Incomplete):
                fix = "`on_exit` waits for up to an hour. " * bool(spec.on_exit)
                fix += "`ddplaunch logs -f` tries again."
                say(Problem("", "Not all `results` are home.", fix, warning=True))
            return not is_stuck
        say(Notice(f"Results are in {folder} ({size(sum(one.bytes for one in report.nodes))})."))
        if self._is_final:
            with suppress(OSError):
                self._mark.touch()
        return True
