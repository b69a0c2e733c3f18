"""A run that release 0.1.0 started goes on through an upgrade."""

import subprocess

import pytest

from tests.support.cluster import CHECKOUT
from tests.support.stage import Stage, numbers, pids

RELEASE = "bf57f66"


@pytest.fixture
def released(tmp_path):
    """The variables with which the launcher is that release."""
    git = ["git", "-C", CHECKOUT, "archive", RELEASE, "ddplaunch"]
    archive = subprocess.run(git, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks commit {RELEASE}")
    subprocess.run(["tar", "-xC", tmp_path], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(tmp_path)}


def start(stage, released):
    del stage.keys["checkpoints"]
    stage.cluster.spec(**stage.keys)
    started = stage.cluster.ddplaunch("up", "-d", env=released)
    assert started.returncode == 0, started.stderr
    assert stage.is_working(1)
    assert not list(stage.hosts[0].home.glob(".local/state/ddplaunch/*/*/token"))
    return started.stdout.strip()


def test_it_can_be_seen_followed_and_stopped_and_it_keeps_its_locks(cluster, released):
    stage = Stage(cluster, restarts=1, on_exit="echo $DDPLAUNCH_STATE")
    run = start(stage, released)
    assert [stage.json("status")[key] for key in ("id", "state")] == [run, "running"]
    assert "puppet.py" in cluster.ddplaunch("stacks").stdout
    second = cluster.ddplaunch("up", "--set", "restarts=0")
    assert (second.returncode, run in second.stderr) == (3, True), second.stderr
    logs = stage.begin("logs", "-f")
    stage.tell(1, "1 / 0")
    logs.shows("ready: attempt 1", 2)
    assert stage.json("down")["state"] == "stopped"
    assert logs.wait() == 130
    assert "Attempt 1 failed: rank 1 on gpu2 raised ZeroDivisionError" in logs.err
    assert numbers(logs.out, 0) and "[gpu1 on_exit] stopped" in logs.out


def test_it_can_be_replaced(cluster, released):
    stage = Stage(cluster)
    run = start(stage, released)
    assert stage.detach("--replace") != run
    assert [len(pids(host, "worker")) for host in stage.hosts] == [1, 1]
    assert stage.json("status", "--run", run)["state"] == "stopped"
    assert cluster.ddplaunch("down").returncode == 0
