import pytest

from ddplaunch.node.core.succession import Answer, on_exit_time
from tests.node.core.simulation import TIMING

LOST = Answer(at=0, last_heard_head=0, has_left=True, finished=-1, promised=0, votes=False)
FOLLOWS, FINISHED = LOST._replace(last_heard_head=None, has_left=False), LOST._replace(finished=0)


def time_for(me, answers, nodes, spares=0, lost=(), **keys):
    job = {"peers": [{}] * (nodes + spares), "min_nodes": nodes, "restarts": 5, **keys}
    order = {
        "lineup": {"attempt": 0, "members": list(range(nodes))},
        "gone": lost,
        "head": 0,
        "phase": "run",
    }
    return on_exit_time(job, TIMING, order, me, answers)


@pytest.mark.parametrize(
    ("me", "answers", "job", "falls_to_me"),
    [
        (1, {1: LOST, 2: LOST}, {"nodes": 3}, True),
        (2, {1: LOST, 2: LOST}, {"nodes": 3}, False),
        (1, {1: LOST, 2: FOLLOWS}, {"nodes": 3}, False),
        (1, {1: LOST}, {"nodes": 3}, False),  # It may be we who are cut off.
        (1, {1: LOST}, {"nodes": 2}, True),
        (1, {1: LOST}, {"nodes": 2, "min_nodes": 1}, False),  # The head may go on alone.
        (1, {1: FINISHED}, {"nodes": 2, "restarts": 0}, False),  # Rank 0 may still be saving.
        (2, {2: LOST}, {"nodes": 2, "spares": 1, "lost": [1]}, True),
        (1, dict.fromkeys(range(1, 9), LOST), {"nodes": 64, "min_nodes": 32}, False),
        (1, dict.fromkeys(range(1, 33), LOST), {"nodes": 64, "min_nodes": 32}, False),
        (1, dict.fromkeys(range(1, 34), LOST), {"nodes": 64, "min_nodes": 32}, True),
    ],
)
def test_on_exit_falls_to_one_survivor_and_never_while_the_job_may_go_on(
    me, answers, job, falls_to_me
):
    assert (time_for(me, answers, **job) is not None) == falls_to_me


def test_it_waits_longer_for_a_node_that_did_not_answer():
    answers = dict.fromkeys(range(1, 4), LOST)
    assert (
        TIMING.head_gone(False) < time_for(1, answers, 4) < time_for(1, answers, 5) - TIMING.lease
    )
