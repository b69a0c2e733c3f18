"""The rank that is to blame for a time-out or a slow run, and a file that only another node has."""

import json
import random
from pathlib import Path

import pytest

from ddplaunch.diagnosis.profile import make_profile
from ddplaunch.node.core.timeouts import account
from tests.support.stage import Command

GLOO = """\
import datetime, os, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
group = dist.new_group(timeout=datetime.timedelta(seconds=3))
def read_shard():
    time.sleep(600)
dist.barrier()
if dist.get_rank() == dist.get_world_size() - 1:
    {}
dist.all_reduce(torch.ones(1), group=group)
"""
# What NCCL's watchdog does, from another thread, to a rank that waits at a later line.
WATCHDOG = """\
import os, sys, threading, time
def watchdog():
    time.sleep(1)
    print("[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(", file=sys.stderr)
    time.sleep(1)
    os.abort()
def read_shard():
    time.sleep(600)
if os.environ["RANK"] == "2":
    read_shard()
threading.Thread(target=watchdog).start()
time.sleep(600)
"""


def failed(cluster, code, procs, **keys):
    for name in ("gpu1", "gpu2"):
        cluster.host(name).write("train.py", code)
    told = 'echo "$DDPLAUNCH_FAILED_RANK $DDPLAUNCH_VERDICT"'
    cluster.spec(run="train.py", procs=procs, on_exit=told, **keys)
    done = cluster.ddplaunch("up")
    assert done.returncode == 1, done.stderr
    return done


def test_the_rank_that_never_came_is_named(cluster):
    done = failed(cluster, GLOO.format("read_shard()"), 2)
    line = "rank 3 on gpu2 never reached the all_reduce at train.py:9; "
    line += "it was in read_shard at train.py:5"
    assert f": {line}\n" in done.stderr and f"on_exit] 3 failed: {line}" in done.stdout
    assert line in cluster.ddplaunch("runs", "--json").stdout
    assert "ddplaunch stacks" not in done.stderr


def test_ranks_in_different_collectives(cluster):
    assert (
        "ranks wait in different collectives: rank 0 on gpu1 in all_reduce at train.py:9; "
        "rank 1 on gpu2 in barrier at train.py:8"
    ) in failed(cluster, GLOO.format("dist.barrier()"), 1).stderr


def test_a_watchdog_that_aborts_the_ranks_that_wait(cluster):
    assert (
        "rank 2 on gpu2 never reached train.py:12, where the others waited; "
        "it was in read_shard at train.py:8"
    ) in failed(cluster, WATCHDOG, 2).stderr


def test_a_file_that_only_another_node_has(cluster):
    code = """import os, time
if os.environ["RANK"] == "0":
    open("vocab.json", "w").close()
    time.sleep(600)
time.sleep(2)
open("vocab.json")
"""
    done = failed(cluster, code, 1)
    assert "(vocab.json is only on gpu1)" in done.stderr and "share no disk" in done.stderr


def stack(rank, state, line=None):
    dump = f'  File "t.py", line {line} in f\n' if line else ""
    return {"rank": rank, "node": "a", "state": state, "dump": dump}


@pytest.mark.parametrize(
    ("others", "words", "late"),
    [
        ([("running", 5), ("running", 5), ("running", 9)], "rank 3 on a never reached", 3),
        ([("running", 5), ("exited",), ("exited",)], "2-3 on a never reached", 2),
        ([("running", 6), ("running", 7), ("running", 9)], "cannot be told", None),
        ([("running", 9)] * 3, "cannot be told", None),
        ([("timed out", 5)] * 2, "cannot be told", None),
        ([("timed out", 5)] * 3, "none was late", None),
        ([("timed out", 6)] * 3, "at different lines", None),
    ],
)
def test_it_does_not_guess(others, words, late):
    stacks = [stack(0, "timed out", 5), *(stack(n, *rest) for n, rest in enumerate(others, 1))]
    message, culprit = account(stacks[0], stacks, 4)
    assert words in message and (culprit and culprit["rank"]) == late


def drawn(seed, ranks, slow):
    """Samples of ranks that load, compute, and wait at a line with no telling name."""
    chance = random.Random(seed)
    for rank in range(ranks):
        weights = (20, 30, 2) if slow is None else (30, 30, 2) if rank == slow else (20, 30, 12)
        lines = chance.choices((1, 2, 3), weights, k=400)
        yield {"rank": rank, "dumps": {stack(0, "", n)["dump"]: lines.count(n) for n in (1, 2, 3)}}


@pytest.mark.parametrize("ranks", [2, 4, 64])
def test_chance_accuses_nobody_and_a_fifth_is_found(ranks):
    def verdicts(slow):
        return [make_profile({"a": list(drawn(seed, ranks, slow))}).slow_rank for seed in range(40)]

    assert verdicts(None).count(None) >= 38 and verdicts(1).count(1) >= 38


def test_a_slow_rank_is_named_with_its_line(cluster):
    for name in ("gpu1", "gpu2"):
        cluster.host(name).write("job.py", Path(__file__).with_name("uneven_job.py").read_text())
    cluster.write("trial", "0 1")
    cluster.spec(run="job.py", env={"OMP_NUM_THREADS": "1"})
    Command(cluster, "up").shows("trial 0", 2)
    shown = cluster.ddplaunch("stacks", "--sample", "2s").stdout
    assert "compute at job.py" in shown and "backward at job.py" in shown
    profile = json.loads(cluster.ddplaunch("stacks", "--sample", "15s", "--json").stdout)
    assert profile["summary"].startswith("The others wait for rank 1 on gpu2: load_batch at job.py")
    assert cluster.ddplaunch("stacks", "--sample", "soon").returncode == 2
    assert cluster.ddplaunch("down").returncode == 0
