"""The run's decisions, through thousands of seeded histories."""

from collections import Counter

import pytest

from ddplaunch.node.core import attempt, authority, machine, succession, timing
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
        seen["stand-in"] += bool(set(history.on_exits) - set(history.heads.values()))
        seen["election"] += len(history.heads) > 1
    assert min(seen.values()) >= 10 and len(seen) == 8, seen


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


def test_with_a_restart_and_a_majority_the_loss_of_any_node_is_survived():
    heads = 0
    for seed in range(800):
        history = History(seed, ())
        job, victim = history.job, history.random.choice(history.nodes)
        machines = len(job["peers"])
        if job["restarts"] and machines > job["min_nodes"] and (victim.index or machines > 2):
            fault = ("power", "cut", "freeze", "shutdown", "crash")[seed % 5]
            history.length = 20
            history.at(4.5, history.inject, fault, victim, 30)
            history.shortest = 1  # No rank has finished by then.
            assert history.play()["state"] == "succeeded", seed
            heads += not victim.index
    assert heads > 40


def test_a_node_that_was_cut_off_comes_back_and_the_run_grows_again():
    for seed in range(200):
        history = History(seed, (), nodes=3, spares=0, min_nodes=2, restarts=3)
        history.length = 400
        victim = history.random.choice(history.nodes)
        history.at(4.5, history.inject, "cut", victim, 14)
        history.at(30, history.inject, "rank", history.nodes[victim.index - 1], 0)
        history.at(39, history.inject, "stop", victim, 0)
        history.play()
        assert [len(lineup["members"]) for lineup in history.lineups.values()] == [3, 2, 3], seed


def test_one_head_after_another_can_be_lost_and_the_snapshots_go_on():
    for seed in range(200):
        history = History(seed, (), nodes=2, spares=2, min_nodes=2, restarts=3, checkpoints=["out"])
        history.length = 400
        history.at(9, history.inject, "power", history.nodes[0], 0)
        history.at(35, lambda h=history: h.inject("power", h.nodes[h.heads[max(h.heads)]], 0))
        history.at(60, lambda h=history: h.inject("stop", h.nodes[h.heads[max(h.heads)]], 0))
        assert history.play()["attempts"] == 3, seed
        assert history.resumed[0] is None and history.resumed[1] < history.resumed[2]


@pytest.mark.parametrize(
    ("owner", "name", "fault", "complaint"),
    [
        (attempt.Attempt, "unconfirmed", property(lambda _: {}), "overlap|on_exit"),
        (machine.Machine, "lease_end", property(lambda _: timing.NEVER), "overlap|on_exit"),
        (succession, "on_exit_time", lambda *_: 0, "on_exit"),
        (attempt.Attempt, "is_over", False, "does not end"),
        (authority.Authority, "is_backed_by", lambda *_: True, "two|overlap|on_exit"),
        (succession, "is_majority", lambda _, nodes: nodes, "two|overlap|on_exit"),
    ],
)
def test_the_simulation_notices_a_missing_rule(monkeypatch, owner, name, fault, complaint):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(10_000):
            play(seed)
