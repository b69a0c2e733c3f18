import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.util import find_spec

import pytest

from tests.differential.case import Case
from tests.differential.cases import CASES
from tests.differential.comparison import differences
from tests.differential.launchers import under_ddplaunch, under_torchrun
from tests.support.cluster import unavailable

pytestmark = pytest.mark.timeout(900)
STARTS = ("cold", "warm")
TELLTALE = """
import os, sys
launcher = "ddplaunch" if "DDPLAUNCH_RUN" in os.environ else "torchrun"
print(launcher)
open("made", "w").write(launcher)
sys.exit(0 if launcher == "torchrun" else 3)
"""


@pytest.fixture(autouse=True)
def clusters_can_be_built():
    if reason := unavailable():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def outcomes(case):
    """All three at once, so that they sit out a disturbance together."""
    with ThreadPoolExecutor() as pool:
        expected = pool.submit(under_torchrun, case)
        found = {start: pool.submit(under_ddplaunch, case, start) for start in STARTS}
        return expected.result(), {start: future.result() for start, future in found.items()}


@pytest.mark.parametrize(
    "case",
    [pytest.param(c, id=c.name, marks=() if c.is_quick else pytest.mark.slow) for c in CASES],
)
def test_the_job_goes_as_under_torchrun(case):
    if missing := [package for package in case.needs if not find_spec(package)]:
        pytest.skip(f"{missing[0]} is missing: install the `frameworks` extra")
    expected, found = outcomes(case)

    errors = [data.decode(errors="replace")[-1500:] for data in expected.output.values()]
    assert expected.exit_code == case.exit_code, "\n".join([expected.report, *errors])
    assert not expected.survivors
    assert all(expected.output[f"rank {rank} stdout"] for rank in range(case.nodes * case.procs))

    complaints = [
        "\n".join([f"With `start: {start}`:", *listed, outcome.report])
        for start, outcome in found.items()
        if (listed := differences(case, expected, outcome))
    ]
    if complaints:
        pytest.fail("\n".join(complaints), pytrace=False)
    assert ("Starting cold" not in found["warm"].report) == case.starts_warm, found["warm"].report


@pytest.mark.slow
def test_a_script_that_behaves_differently_is_caught():
    case = Case("telltale", ["telltale.py"], files={"telltale.py": TELLTALE})
    expected, found = outcomes(case)
    for outcome in found.values():
        assert [text.splitlines()[0] for text in differences(case, expected, outcome)] == [
            "exit_code: 1, not 0",
            "first_failure: (0, 3), not None",
            "rank 0 stdout (- torchrun, + ddplaunch):",
            "gpu1 my job/made -rw-r--r-- (- torchrun, + ddplaunch):",
        ]
        assert (
            len(differences(replace(case, varies=("torchrun|ddplaunch",)), expected, outcome)) == 2
        )
