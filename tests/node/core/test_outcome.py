import pytest

from ddplaunch.diagnosis.table import echo_patterns
from ddplaunch.node.core import outcome
from ddplaunch.node.core.plan import worker_variables
from ddplaunch.node.state.layout import Layout
from ddplaunch.node.state.retention import MAX_BYTES, MAX_RUNS, Ended, surplus

RESET = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4000"


def end(rank, at, code=1, message="", signals=(), tail=""):
    fields = {"kind": "rank", "rank": rank, "code": code, "signals": list(signals), "tail": tail}
    return {**outcome.fault("node", "gpu1", at, message), **fields}


def blame(*ends, seconds=5):
    return outcome.blame(ends, echo_patterns(), 0, seconds, [])


def job(nodes=3, spares=0, **keys):
    peers = [{"procs": 2, "address": "10.0.0.1"}] * (nodes + spares)
    return {"peers": peers, "nodes": nodes, "min_nodes": nodes, "restarts": 5, **keys}


def test_a_cause_beats_an_earlier_echo_and_the_others_are_told_apart():
    failure = blame(
        end(0, 1.0, message=RESET),
        end(1, 1.2, message="ValueError: bad"),
        end(2, 1.1, code=-15, signals=[15]),
        end(3, 1.3, code=3),
        end(4, 0.5, code=0),
        end(5, 9.0, code=0, signals=[15]),
    )
    assert (failure["culprit"]["rank"], failure["is_echo"]) == (1, False)
    others = [failure[key] for key in ("followed", "also_failed", "stopped", "finished")]
    assert others == [[0], [3], [2, 5], [4]]


def test_a_crash_that_was_slow_to_show_beats_an_echo_and_a_signal_is_never_one():
    slow = end(1, 5, code=-11, signals=[15])
    assert blame(end(0, 1, message=RESET), slow)["culprit"] is slow
    assert not blame(end(0, 1, code=-9, tail=RESET))["is_echo"]
    child = (
        "subprocess.CalledProcessError: Command 'python eval.py' returned non-zero exit status 1."
    )
    assert not blame(end(0, 1, message=child))["is_echo"]
    assert blame(end(0, 1, code=-6, tail=RESET))["is_echo"]
    assert blame(end(0, 1, code=0), end(1, 1, code=143, signals=[15])) is None


def test_a_handler_that_fails_on_our_sigterm_is_not_blamed():
    failure = blame(end(1, 0, code=0), end(0, 1, message=RESET), end(2, 2, code=1, signals=[15]))
    assert (failure["culprit"]["rank"], failure["finished"], failure["stopped"]) == (0, [1], [2])


def test_a_world_of_the_wrong_size_is_refused_but_torch_1_8_is_corrected():
    lineup = {"attempt": 2, "members": [0, 1, 2]}
    given = {"WORLD_SIZE": "2", "LOCAL_RANK": "1"}
    with pytest.raises(ValueError, match="a world of 2, not 6"):
        worker_variables(job(backend="c10d"), {"index": 1, "torch": [2, 13]}, lineup, given)
    seen = worker_variables(job(backend="static"), {"index": 1, "torch": [1, 8]}, lineup, given)
    assert (seen["RANK"], seen["WORLD_SIZE"], seen["TORCHELASTIC_RESTART_COUNT"]) == ("3", "6", "2")


def test_old_runs_that_were_fetched_go_first():
    runs = [Ended(n > 0, Layout("key", f"{n:03}"), 1) for n in range(MAX_RUNS + 2)]
    assert [where.run for where in surplus(runs)] == ["001", "002"]
    big = [Ended(False, Layout("key", name), MAX_BYTES // 2) for name in "bac"]
    assert [where.run for where in surplus(big)] == ["a"]
    assert surplus([Ended(False, Layout(str(n), "one"), MAX_BYTES) for n in range(64)]) == []
