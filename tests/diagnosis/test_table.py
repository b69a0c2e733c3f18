import io
import re

import pytest

from ddplaunch.diagnosis.explain import explain
from ddplaunch.diagnosis.manual import troubleshooting_page
from ddplaunch.diagnosis.table import echo_patterns, load_table
from tests.support.cluster import CHECKOUT

FAILURES = {failure.id: failure for failure in load_table().failures}
DRESS = {
    "bare": b"%s\n",
    "rank": b"[rank3]: %s\n",
    "label": b"[gpu1 3] [rank3]: %s",
    "stamped": b"2025-01-02T03:04:05Z gpu1: %s\r\n",
    "coloured": b"\x1b[1;31m%s\x1b[0m\n",
    "torn": b" 40%%|\xe2\x96\xff\x00| 4/10 [00:01<00:02]\r 50%%| 5/10 %s\n",
}


@pytest.mark.parametrize("failure", FAILURES.values(), ids=FAILURES)
def test_each_example_is_explained_as_its_own_failure_in_any_dress(failure):
    company = "".join(f"\n{FAILURES[other].example}" for other in sorted(failure.only_with)[:1])
    for dress in DRESS.values():
        log = b"step 1\n" + dress % failure.example.encode() + company.encode()
        cause = explain(io.BytesIO(log)).cause
        assert (cause.id, cause.line_number, cause.count) == (failure.id, 2, 1)
        assert failure.example in cause.line


def test_the_table_is_consistent():
    assert len(FAILURES) == len(load_table().failures)
    for failure in FAILURES.values():
        assert failure.only_with | failure.not_with <= FAILURES.keys()
        assert failure.cause.endswith(".") and failure.fix.endswith(".")
        for pattern in failure.signs + failure.hints + failure.last_words:
            assert not re.search(pattern, "")


def test_echo_patterns_match_the_echoes_and_no_cause():
    for failure in FAILURES.values():
        message = f"first line\n{failure.example}\nlast line"
        follows = failure.echo and failure.id != "launcher-summary"
        assert any(re.search(p, message) for p in echo_patterns()) == follows, failure.id


def test_the_manual_agrees_with_the_table():
    page = CHECKOUT / "docs/troubleshooting.md"
    assert page.read_text("utf-8") == troubleshooting_page(), "Run scripts/troubleshooting."
