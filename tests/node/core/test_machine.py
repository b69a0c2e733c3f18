"""The run's decisions, through thousands of seeded histories."""

from collections import Counter

import pytest

from ddplaunch.node.core import head, machine, succession, timing
from tests.node.core.simulation import FAULTS, TIMING, History

EVERYTHING = (*FAULTS, *FAULTS, "stop", "kill", "replace")


def play(seed, *args):
    history = History(seed, *args)
    try:
        return history, history.play()
    except AssertionError as error:
        raise AssertionError(f"seed {seed} at {history.now}: {error} {history.injected}") from error


@pytest.mark.parametrize("part", range(4))
def test_attempts_never_overlap_on_exit_is_never_early_and_there_is_one_verdict(part):
    seen = Counter()
    for seed in range(2500 * part, 2500 * (part + 1)):
        history, verdict = play(seed, EVERYTHING)
        seen[verdict and verdict["state"]] += 1
        seen["restart"] += len(history.lineups) > 1
        seen["stand-in"] += any(history.on_exits)
    assert min(seen.values()) >= 20 and len(seen) == 7, seen


def test_a_break_or_a_freeze_that_is_shorter_than_the_lease_changes_nothing():
    short = TIMING.failover_lease - 2 * TIMING.beat - 0.2
    for seed in range(600):
        history = History(seed, ())
        fault = ("cut", "one way", "slow", "freeze", "stall")[seed % 5]
        history.at(1.5, history.inject, fault, history.random.choice(history.nodes), short)
        verdict = history.play()
        assert (verdict["state"], verdict["attempts"]) == ("succeeded", 1), seed


def test_a_freeze_of_every_node_changes_nothing_however_long():
    for seed in range(300):
        history = History(seed, ())
        for node in history.nodes:
            history.at(2.5, history.inject, "freeze", node, 100)
        verdict = history.play()
        assert (verdict["state"], verdict["attempts"]) == ("succeeded", 1), seed


def test_with_a_restart_and_a_node_to_spare_the_loss_of_any_but_the_head_is_survived():
    tried = 0
    for seed in range(1500):
        history = History(seed, ())
        job, victim = history.job, history.nodes[-1 if seed % 2 else 1 % len(history.nodes)]
        if victim.index and job["restarts"] and len(job["peers"]) > job["min_nodes"]:
            fault = ("power", "cut", "freeze", "shutdown", "crash")[seed % 5]
            history.at(2.5, history.inject, fault, victim, 30)
            assert history.play()["state"] == "succeeded", seed
            tried += 1
    assert tried > 300


@pytest.mark.parametrize(
    ("owner", "name", "fault", "complaint"),
    [
        (head.Head, "unconfirmed", property(lambda _: {}), "on_exit"),
        (machine.Machine, "lease_end", property(lambda _: timing.NEVER), "overlap|on_exit"),
        (succession, "on_exit_time", lambda *_: 0, "on_exit"),
        (head.Head, "_is_silent", lambda *_: False, "does not end"),
    ],
)
def test_the_simulation_notices_a_missing_rule(monkeypatch, owner, name, fault, complaint):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(2000):
            play(seed)
