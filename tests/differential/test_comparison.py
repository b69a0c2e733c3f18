"""The comparison can fail, and a case's allowances reach no further than they say."""

from dataclasses import replace

import pytest

from tests.differential.case import Case
from tests.differential.comparison import differences
from tests.differential.launchers import Outcome

CASE = Case("any", ["train.py"], varies=(r"\d+ s",), opaque=("*.wandb",))
MODEL, RUN = "gpu1 model.pt -rw-r--r--", "gpu1 run.wandb -rw-r--r--"
OUT = "rank 0 stdout"
OUTCOME = Outcome(0, None, {OUT: b"a\nb\n3 s\n"}, {MODEL: b"\0 3 s", RUN: b"x"}, [], "")


@pytest.mark.parametrize(
    "change",
    [
        {"exit_code": 1},
        {"first_failure": (0, 3)},
        {"survivors": ["sleep 100"]},
        {"output": {}},
        {"output": {OUT: b"a\n3 s\n"}},
        {"output": {OUT: b"b\na\n3 s\n"}},
        {"output": {OUT: b"a\nb\n3 s"}},
        {"output": {OUT: b"a\r\nb\n3 s\n"}},
        {"output": {**OUTCOME.output, "rank 0 stderr": b"\xff"}},
        {"files": {RUN: b"x"}},
        {"files": {MODEL: b"\0 3 s"}},
        {"files": {MODEL: b"\0 4 s", RUN: b"x"}},
        {"files": {MODEL.replace("r--r--", "------"): b"\0 3 s", RUN: b"x"}},
        {"files": {**OUTCOME.files, "gpu2 core -rw-------": b""}},
    ],
    ids=str,
)
def test_any_change_is_a_difference(change):
    assert differences(CASE, OUTCOME, OUTCOME._replace(**change))


def test_what_a_case_declares_to_vary_is_not():
    found = OUTCOME._replace(output={OUT: b"a\nb\n14 s\n"}, files={**OUTCOME.files, RUN: b"y"})
    assert differences(CASE, OUTCOME, found) == []


@pytest.mark.parametrize(
    ("output", "is_allowed"), [(b"b\n", True), (b"b\na\n", False), (b"a\nc\n", False)]
)
def test_where_lines_may_be_lost_none_may_change(output, is_allowed):
    found = OUTCOME._replace(output={OUT: output})
    assert (not differences(replace(CASE, may_lose_lines=True), OUTCOME, found)) == is_allowed
