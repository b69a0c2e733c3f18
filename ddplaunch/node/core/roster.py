"""What the head knows of each supervisor, its own included."""

from __future__ import annotations

from . import outcome
from .messages import Ping, Progress, Report
from .outcome import End
from .timing import NEVER, Clock


class Node:
    def __init__(self, index: int, name: str, clock: Clock, overdue: float) -> None:
        self.index = index
        self.name = name
        self.ping: Ping | None = None
        self.ping_at = self.last_output_at = clock.awake
        self.replied_at = -NEVER  # When we sent the last reply that it is known to have got.
        self.called_silent = False
        self.has_left = False
        self._clock = clock
        self._overdue = overdue
        self.begin_attempt([])

    def begin_attempt(self, lineup: list[int]) -> None:
        self._lineup = lineup
        self.progress: Progress | None = None
        self.ends: list[End] = []  # With times on the head's clock.
        self.roles: set[str] = set()
        self.finished = False
        self.loss: End | None = None  # If its lease ran out before it had finished.

    def hear(self, ping: Ping, echoes: list[str]) -> bool:
        """Returns whether it holds news."""
        news = self.report != ping["report"] or self.called_silent
        self.ping, self.ping_at = ping, self._clock.awake
        self.last_output_at = self.ping_at - ping["quiet"]
        if ping["reply"] is not None:
            self.replied_at = max(self.replied_at, ping["reply"])
        if news:
            self._take_report(ping["report"], self._clock.now - ping["sent"], echoes)
        return news

    def lose(self, message: str) -> None:
        self.loss = self.loss or self.absence(message)

    def absence(self, message: str) -> End:
        return outcome.fault("lost", self.name, self._clock.now - max(self.silence, 0), message)

    @property
    def report(self) -> Report | None:
        return self.ping["report"] if self.ping else None

    @property
    def silence(self) -> float:
        return self._clock.awake - self.ping_at

    @property
    def is_silent(self) -> bool:
        return self.silence > self._overdue

    @property
    def busy(self) -> bool:
        """Whether its ranks of this attempt may run."""
        return not self.has_left and (not self.progress or self.progress["busy"])

    @property
    def is_ready(self) -> bool:
        """For another attempt."""
        report = self.report
        if not report or self.is_silent:
            return False
        return not (report["progress"]["busy"] or report["leaving"] or report["queue"])

    def _take_report(self, report: Report, clock_offset: float, echoes: list[str]) -> None:
        progress = report["progress"]
        if report["lineup"] == self._lineup:
            self.progress = progress
            if not self.finished:  # After that, no trouble on the node concerns the job.
                ends = (*report["faults"], *progress["ends"])
                self.ends = [{**end, "at": end["at"] + clock_offset} for end in ends]
                self.roles = {outcome.role(end, echoes) for end in ends}
                self.finished = progress["finished"] and not report["faults"]
        self.has_left = self.has_left or (report["leaving"] and not progress["busy"])
