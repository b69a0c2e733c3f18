"""Brings a run's `results` home when it ends, and meanwhile has its supervisors wait."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ddplaunch.errors import Error, Problem
from ddplaunch.events import Notice
from ddplaunch.node.core.outcome import NO_TURN, Verdict
from ddplaunch.node.core.timing import RESULTS_LEASE
from ddplaunch.node.state.control import Word
from ddplaunch.remote.cluster import Cluster
from ddplaunch.run.record.folder import Record, own_records
from ddplaunch.spec.run_id import with_run_id
from ddplaunch.units import size

FETCHED = "results-fetched"  # In a record.


class Results:
    def __init__(self, cluster: Cluster, record: Record, tell: Callable[[Word], object]) -> None:
        self.is_stuck = False  # Some are still on a node that the run has not lost.
        self._cluster = cluster
        self._record = record
        self._tell = tell
        self._thread: threading.Thread | None = None
        self._is_final = False

    def begin(self, verdict: Verdict, is_final: bool) -> None:
        """Unless the verdict `is_final`, it is only one node's view."""
        is_busy = self._thread and self._thread.is_alive()
        if self._record.spec.results and not (is_busy or self._is_final):
            self._is_final = is_final
            self._thread = threading.Thread(
                target=self._fetch_and_hold, args=[verdict], daemon=True
            )
            self._thread.start()

    def finish(self) -> None:
        for _ in range(2):  # The first may have begun too early.
            if self._thread:
                self._thread.join()
            if verdict := self._record.verdict:
                self.begin(verdict, is_final=True)

    def _fetch_and_hold(self, verdict: Verdict) -> None:
        done, are_nodes_waiting = threading.Event(), not self._record.complete

        def hold() -> None:
            while are_nodes_waiting and not done.is_set():
                self._tell("fetching")
                done.wait(RESULTS_LEASE / 4)

        is_stuck = False
        if verdict["note"] != NO_TURN and not (self._record.path / FETCHED).exists():
            threading.Thread(target=hold, daemon=True).start()
            try:
                is_stuck = not self._fetch(verdict)
            finally:
                done.set()
        if are_nodes_waiting:
            self._tell("not-fetched" if is_stuck and self._record.spec.on_exit else "fetched")
        self.is_stuck = is_stuck

    def _fetch(self, verdict: Verdict) -> bool:
        """Whether all that can be had is here."""
        from ddplaunch.workdir.api import pull_from
        from ddplaunch.workdir.pull import FOLDER, Incomplete
        from ddplaunch.workdir.pull.merge import Clash

        spec, say = with_run_id(self._record.spec, self._record.id), self._cluster.listener
        folder = Path(spec.folder, FOLDER)
        pull = partial(
            pull_from, self._cluster, spec, spec.results, folder, has_ended=self._is_final
        )
        self._warn_of_later_runs()
        self._make_room(folder, spec.results)
        try:
            try:
                report = pull(merge=True)
            except Clash as clash:
                say(Notice(f"Each node's results get a folder, since {clash.problems[0].what}"))
                report = pull(merge=False)
            amount = size(sum(one.bytes for one in report.nodes))
            say(Notice(f"Results are in {folder} ({amount})."))
        except Error as error:
            for problem in error.problems:
                say(replace(problem, warning=True))
            if not (isinstance(error, Incomplete) and set(error.lost) <= _lost_nodes(verdict)):
                fix = "`on_exit` waits for up to an hour. " * bool(spec.on_exit)
                fix += "`ddplaunch logs -f` tries again."
                say(Problem("", "Not all `results` are home.", fix, warning=True))
                return False
        if self._is_final:
            with suppress(OSError):
                (self._record.path / FETCHED).touch()
        return True

    def _warn_of_later_runs(self) -> None:
        spec = self._record.spec
        later = (r for r in own_records(spec) if r.id > self._record.id and r.verdict)
        has_run = next((r for r in later if r.verdict and r.verdict["note"] != NO_TURN), None)
        if has_run and not all("DDPLAUNCH_RUN" in path for path in spec.results):
            what = f"These `results` may be those of run {has_run.id}, which came later."
            self._cluster.listener(Problem("", what, "Put `$DDPLAUNCH_RUN` in them.", warning=True))

    def _make_room(self, folder: Path, patterns: Sequence[str]) -> None:
        """Another run's results in the same place may be the only copy. They go to its record."""
        marks = self._record.path.parent.glob(f"*/{FETCHED}")
        for mark in sorted(marks, key=lambda mark: -mark.stat().st_mtime):
            other, kept = Record(mark.parent), mark.parent / "results"
            if shared := set(patterns) & set(other.spec.results):
                places = ["", *(node.name for node in other.spec.machines)]
                inside = [os.path.join(place, path) for place in places for path in shared]
                with suppress(OSError, ValueError, NotImplementedError):
                    kept.mkdir()  # It exists if this has been done before.
                    for path in [path for pattern in inside for path in folder.glob(pattern)]:
                        (kept / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
                        path.rename(kept / path.relative_to(folder))
                    self._cluster.listener(Notice(f"The earlier results are now in {kept}."))
                return


def _lost_nodes(verdict: Verdict) -> set[str]:
    culprit = verdict["failure"] and verdict["failure"]["culprit"]
    lost = [culprit["node"]] if culprit and culprit["kind"] == "lost" else []
    return {*verdict.get("absent", ()), *lost}
