import pytest

from tests.support.faults import FAULTS, MOMENTS, trial
from tests.support.recovery import RECOVERIES, recovery_trial
from tests.support.summing_job import LAYOUTS

QUICK = {
    *((fault, "running") for fault in FAULTS),
    ("exception", "starting"),
    ("torchrun killed", "starting"),
    ("SIGKILL", "stopping"),
    ("long partition", "stopping"),
    ("supervisor killed", "stopping"),
}


@pytest.mark.parametrize(
    ("fault", "moment"),
    [
        pytest.param(fault, moment, marks=[] if (fault, moment) in QUICK else [pytest.mark.slow])
        for fault in FAULTS
        for moment in MOMENTS
    ],
)
def test_a_fault_gets_its_verdict_and_costs_no_line_and_leaves_nothing(cluster, fault, moment):
    trial(cluster, fault, moment)


def test_the_head_supervisor_killed_ends_the_run_everywhere(cluster):
    trial(cluster, "supervisor killed", "running", victim=0)


@pytest.mark.parametrize("fault", ["exit code", "SIGKILL"])
def test_ranks_that_lose_their_peer_in_a_collective_are_not_blamed(cluster, fault):
    trial(cluster, fault, "running", gloo=True)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("fault", RECOVERIES)
def test_a_run_resumes_to_the_same_weights_and_leaves_nothing(cluster, fault, layout):
    recovery_trial(cluster, fault, layout)
