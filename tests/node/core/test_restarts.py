import pytest

from ddplaunch.node.core import outcome, restarts
from ddplaunch.node.core.order import first_order

JOB = {
    "is_queued": False,
    "peers": [{"name": f"gpu{n}"} for n in range(5)],
    "nodes": 3,
    "min_nodes": 2,
    "restarts": 9,
    "port": 1,
}
SAVED, EARLIER = {"id": "b", "files": 1}, {"id": "a", "files": 1}


def failure(message="A", seconds=5, node="gpu1", code=1, evidence=()):
    end = outcome.fault("node", node, 0, message)
    end.update(kind="rank", rank=1, code=code, evidence=list(evidence))
    return outcome.blame([end], [], 0, seconds, [])


def lineups(*steps):
    order = first_order(JOB)
    for ready, benched in steps:
        order["lineup"] = restarts.next_lineup(JOB, order, ready, benched)
        yield order["lineup"]["members"]


def test_spares_take_the_places_of_lost_nodes_and_a_run_that_shrank_grows_again():
    steps = [1, 2, 3, 4], [2, 3], [0, 2, 3]
    assert list(lineups(*((ready, []) for ready in steps))) == [[3, 1, 2], [3, 2], [3, 0, 2]]


def test_a_node_at_fault_sits_out_only_if_a_spare_is_left_for_it():
    steps = ([0, 1, 2, 3], [1]), ([0, 1, 3], [1]), ([0, 1, 3, 4], [1, 4])
    assert list(lineups(*steps)) == [[0, 3, 2], [0, 3, 1], [0, 3, 1]]


@pytest.mark.parametrize(
    ("second", "saved", "repeats"),
    [
        (failure(), [], True),
        (failure("B"), [], False),
        (failure(seconds=600), [], False),
        (failure(), [SAVED], False),
    ],
)
def test_only_two_equal_early_failures_with_nothing_saved_end_the_restarts(second, saved, repeats):
    order = first_order(JOB)
    order.update(history=restarts.remember(order, failure()), snapshots=saved)
    assert restarts.repeats(restarts.remember(order, second)) == repeats


@pytest.mark.parametrize(
    ("failed", "resumed_from", "falls_back"),
    [
        (failure(), "b", True),
        (failure(), "a", False),  # It has saved since.
        (failure(seconds=600), "b", False),
        (failure("", code=-9), "b", False),
    ],
)
def test_only_a_script_that_gives_up_soon_after_resuming_falls_back(
    failed, resumed_from, falls_back
):
    order = {"snapshots": [SAVED, EARLIER], "resumed_from": resumed_from}
    assert restarts.falls_back(order, failed) == falls_back


@pytest.mark.parametrize(
    ("failed", "before", "at_fault"),
    [
        (failure(), "gpu0", None),
        (failure(), "gpu1", 1),
        (failure(evidence=["NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus"]), "", 1),
        (failure(evidence=["disk full: 0 MB free under /work"]), "", 1),
        (failure("RuntimeError: No CUDA GPUs are available"), "", 1),
    ],
)
def test_a_node_is_at_fault_by_its_evidence_or_twice_in_a_row(failed, before, at_fault):
    assert restarts.node_at_fault(JOB, failed, [{"node": before}, {"node": "gpu1"}]) == at_fault
