"""The verdict that follows from what the nodes say."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from ddplaunch.errors import Error
from ddplaunch.node.core import outcome

if TYPE_CHECKING:
    from ddplaunch.node.runs.status import Status
    from ddplaunch.node.state.journal import Overview
    from ddplaunch.run.record.folder import Record
    from ddplaunch.spec.resolved import Spec


def conclude(
    spec: Spec, statuses: Mapping[str, Status], attempt: int = 0
) -> outcome.Verdict | None:
    """From the nodes that answered, knowing that `attempt` was reached. None if it may go on."""
    known = {name: status for name, status in statuses.items() if status["state"]}
    verdicts = [s["state"]["verdict"] for s in known.values() if "verdict" in s["state"]]
    if final := next((verdict for verdict in verdicts if verdict["from_head"]), None):
        return final
    attempt = max([attempt, *(status["state"]["attempt"] for status in known.values())])
    overview = latest_overview(known.values())
    head = overview["head"] if overview else spec.nodes[0].name
    if head in known and not (overview and overview["allows_elections"]):
        if known[head]["live"] is not None:
            return None
    else:
        # A node that has lost the head may only have been cut off, and the run gone on without it.
        needed = spec.min_nodes if spec.restarts and spec.min_nodes else len(spec.nodes)
        enough = len(known) >= min(len(spec.machines) - needed + 1, len(spec.machines) - 1)
        current = any(status["state"]["attempt"] == attempt for status in known.values())
        if not (enough and current) or any(map(_goes_on, known.values())):
            return None
    if verdicts and (
        head not in known or "verdict" in known[head]["state"] or verdicts[0]["state"] == "stopped"
    ):
        return max(verdicts, key=lambda verdict: verdict["attempts"])
    node = head if head in known else next(iter(known))
    message = f"the supervisor on {node} is gone: it was killed, or the node restarted"
    return outcome.headless("lost", attempt, outcome.fault("lost", node, 0, message))


def update_verdict(
    record: Record, answers: Mapping[str, Status | Error], complete: bool = False
) -> outcome.Verdict | None:
    """Bring the record's verdict up to date with these answers."""
    statuses = {name: a for name, a in answers.items() if not isinstance(a, Error)}
    known = record.verdict
    verdict = conclude(record.spec, statuses)
    no_news = not verdict and not any(map(_goes_on, statuses.values()))
    if no_news or (known and known["from_head"]):
        verdict = known
    if verdict or known:  # A node that goes on disproves what was concluded without the head.
        record.save_verdict(verdict, complete)
    return verdict


def latest_overview(statuses: Iterable[Status]) -> Overview | None:
    def age(overview: Overview) -> tuple[int, int, int]:
        snapshot = overview["snapshot"]
        return overview["term"], len(overview["earlier"]), snapshot["sequence"] if snapshot else 0

    overviews = (s["state"]["overview"] for s in statuses if "overview" in s["state"])
    return max(overviews, key=age, default=None)


def _goes_on(status: Status) -> bool:
    return status["live"] is not None and "verdict" not in status["state"]
