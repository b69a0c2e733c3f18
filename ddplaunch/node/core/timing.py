"""The times that all of a run's supervisors must agree on, and a clock that skips freezes."""

from __future__ import annotations

from typing import NamedTuple

from .plan import Job

NEVER = float("inf")
ON_EXIT_TIMEOUT = 3600.0
RESULTS_LEASE = 60.0  # How long `on_exit` waits after a launcher's last word that it is fetching.


class Timing(NamedTuple):
    tick: float  # A supervisor looks at the clock at least this often.
    beat: float  # Between a node's pings.
    overdue: float  # After this silence a node is called silent.
    failover_lease: float  # After this one its ranks end, if a restart can do without the node.
    lease: float  # And after this one otherwise.
    rejoin: float  # How long a cut-off node tries to come back to a run that may have gone on.
    grace: float

    @classmethod
    def of(cls, job: Job) -> Timing:
        short, long = job["failover_timeout"], job["node_timeout"]
        beat = min(1.0, short / 10)
        redial = beat + 0.75  # So that a break just short of the time-out does no harm.
        return cls(
            tick=min(0.25, beat),
            beat=beat,
            overdue=min(max(short / 5, 2.0), 6.0),
            failover_lease=short + redial,
            lease=long + redial,
            rejoin=max(long + redial, min(6 * short + 10, long + 600)),
            grace=job["stop_grace"],
        )

    @property
    def margin(self) -> float:
        """The time that a supervisor is allowed for noticing something, and for a kill."""
        return max(2 * self.tick, 0.5)

    def ranks_lease(self, failover: bool) -> float:
        return self.failover_lease if failover else self.lease

    def ranks_gone(self, failover: bool) -> float:
        """The silence after which a node's ranks no longer run, whatever has happened to it."""
        return (self.failover_lease if failover else self.lease + self.grace) + self.margin

    def head_gone(self, failover: bool) -> float:
        """Likewise for the head's own ranks. It learns a beat later that a reply has arrived."""
        return self.ranks_gone(failover) + self.beat


class Clock:
    """`now` is the machine's time. `awake` leaves out the time in which this process did not run.

    Others' silence is measured in `awake`, so that our own freeze is not held against them.
    """

    def __init__(self, now: float, longest_step: float) -> None:
        self.now = now
        self.awake = 0.0
        self._longest_step = longest_step

    def advance(self, now: float) -> None:
        self.awake += min(now - self.now, self._longest_step)
        self.now = now
