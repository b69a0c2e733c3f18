"""A run does not depend on the launcher."""

import shutil
from pathlib import Path

import pytest

from tests.support.cluster import wait_until
from tests.support.stage import Stage, is_whole, numbers, pids, send


def test_killing_the_launcher_stops_nothing_and_loses_no_line(cluster):
    stage = Stage(cluster, on_exit="echo $DDPLAUNCH_VERDICT > told")
    up = stage.up()
    up.process.kill()
    assert stage.is_working(0) and stage.is_working(1)
    status = stage.json("status")
    assert (status["state"], status["attempt"], status["silent"] < 30) == ("running", 0, True)
    assert [(n["name"], n["state"]) for n in status["nodes"]] == [
        ("gpu1", "running"),
        ("gpu2", "running"),
    ]

    follower = stage.begin("logs", "-f")
    follower.shows("ready", 2)
    follower.interrupt()
    assert follower.wait() == 130
    assert stage.is_working(1)

    stage.finish()
    wait_until(lambda: not cluster.processes())
    assert [(h.home / "told").exists() for h in stage.hosts] == [True, False]
    assert (stage.hosts[0].home / "told").read_text() == "succeeded\n"
    logs = cluster.ddplaunch("logs", "-f")
    assert (logs.returncode, "succeeded" in logs.stderr) == (0, True)
    assert all(is_whole(logs.stdout, rank, stage.said(rank)) for rank in (0, 1))
    last = stage.said(1)
    for host in stage.hosts:
        host.firewall("tcp dport 22 reject with tcp reset")
    tail = cluster.ddplaunch("logs", "--tail", "2", "--node", "1")
    assert tail.stdout == f"[gpu2 1] line {last - 1}\n[gpu2 1] line {last}\n"
    assert stage.json("status")["state"] == "succeeded"


def test_another_machine_with_only_the_spec_can_see_and_stop_the_run(cluster):
    stage = Stage(cluster, options={"shared_home": True})
    run = stage.detach()
    assert stage.is_working(1)
    elsewhere = cluster.home / "elsewhere"
    elsewhere.mkdir()
    shutil.copy(cluster.project / "cluster.yaml", elsewhere)
    shutil.copytree(elsewhere, cluster.home / "unrelated")
    status = stage.json("status", cwd=elsewhere)
    assert (status["id"], status["state"]) == (run, "running")
    assert numbers(cluster.ddplaunch("logs", cwd=elsewhere).stdout, 1)
    unrelated = cluster.ddplaunch("down", "--set", "run=other.py", cwd=cluster.home / "unrelated")
    assert (unrelated.returncode, f"--run {run}" in unrelated.stderr) == (2, True)
    assert stage.json("down", cwd=elsewhere)["state"] == "stopped"
    assert not any(pids(host, "guard") for host in stage.hosts)
    assert stage.json("status")["state"] == "stopped"


def test_down_with_a_dead_node_stops_the_others_and_names_it(cluster):
    stage = Stage(cluster, 2)
    stage.detach()
    stage.hosts[0].firewall("reject")
    send(stage.hosts[0], "guard")
    send(stage.hosts[0], "supervisor")
    assert [n["state"] for n in stage.json("status")["nodes"]] == ["unreachable", "running"]
    down = cluster.ddplaunch("down")
    assert (down.returncode, "✗ gpu1" in down.stderr) == (3, True)
    assert not pids(stage.hosts[1], "guard")
    stage.hosts[0].firewall()
    assert cluster.ddplaunch("down").returncode == 0  # It clears up what the killed ones have left.


def test_an_attached_launcher_reconnects_after_its_network_was_cut(cluster):
    stage = Stage(cluster)
    up = stage.up()
    cluster.launcher.cut()
    up.shows("reconnecting", 2)
    stage.finish()
    wait_until(lambda: not cluster.processes())
    cluster.launcher.mend()
    assert up.wait() == 0
    assert all(is_whole(up.out, rank, stage.said(rank)) for rank in (0, 1))


NVIDIA_SMI = """#!/bin/sh
case "$*" in
  *index,uuid,driver*) for n in 0 1; do echo "$n, GPU-$(hostname)-$n, 550.54.15, NVIDIA L4"; done;;
esac
"""


@pytest.fixture
def stage_with_gpus(cluster):
    stage = Stage(cluster, 1)
    stage.hosts[0].write("/usr/local/bin/nvidia-smi", NVIDIA_SMI, 0o755)
    return stage


def test_a_gpu_has_one_run_at_a_time_and_runs_on_other_gpus_coexist(cluster, stage_with_gpus):
    stage = stage_with_gpus
    common = ("--skip-check", "cpu-torch")
    first = stage.detach("--set", "name=a", "--set", "gpus=[0]", *common)
    for command in ("up", "check"):
        refused = cluster.ddplaunch(command, "--set", "name=b", *common)
        assert (refused.returncode, f"GPU 0 is held by run {first}" in refused.stderr) == (3, True)
    stage.detach("--set", "name=b", "--set", "gpus=[1]", *common)
    assert cluster.ddplaunch("down", "--set", "name=a").returncode == 0
    (worker,) = pids(stage.hosts[0], "worker")
    assert b"CUDA_VISIBLE_DEVICES=1\0" in Path(f"/proc/{worker}/environ").read_bytes()
    assert stage.json("status", "--set", "name=b")["state"] == "running"
    assert cluster.ddplaunch("down", "--set", "name=b").returncode == 0


def test_of_three_that_start_at_once_exactly_one_runs_and_replace_takes_over(cluster):
    stage = Stage(cluster, on_exit="echo $DDPLAUNCH_REPLACED > replaced")
    rivals = [stage.begin("up", "-d") for _ in range(3)]
    assert sorted(rival.wait() for rival in rivals) == [0, 3, 3]
    (winner,) = stage.json("runs")
    again = cluster.ddplaunch("up")
    assert (again.returncode, f"already running, as run {winner['id']}" in again.stderr) == (
        3,
        True,
    )
    assert cluster.ddplaunch("up", "--replace", "--set", "run=typo.py").returncode == 3
    assert stage.is_working(0)
    successor = stage.detach("--replace")
    assert (stage.hosts[0].home / "replaced").read_text() == "1\n"
    assert [(r["id"], r["state"]) for r in stage.json("runs")] == [
        (winner["id"], "stopped"),
        (successor, "unknown"),
    ]
    assert [len(pids(host, "worker")) for host in stage.hosts] == [1, 1]
    assert cluster.ddplaunch("down").returncode == 0


def test_the_python_api_launches_follows_and_stops(cluster):
    Stage(cluster, 1)
    result = cluster.python(
        """
        import asyncio, sys, ddplaunch

        async def cell():  # A notebook's code runs inside an event loop.
            spec = ddplaunch.build_spec(nodes=["ubuntu@gpu1"], run="puppet.py")
            assert ddplaunch.check(spec).passed
            with ddplaunch.up(spec) as run:
                next(e for e in run.events() if isinstance(e, ddplaunch.Output))
                print(run.status().state, run.stacks()[0].ranks)
            with ddplaunch.attach(spec) as run:
                print(run.stop().state, run.wait().exit_code)

        asyncio.run(cell())
        print("torch" in sys.modules)
        """
    )
    assert (result.stdout, result.stderr) == ("running (0,)\nstopped 130\nFalse\n", "")


def test_down_ends_a_launch_that_is_still_in_setup(cluster):
    stage = Stage(cluster, 1, setup="echo preparing; sleep 600")
    up = stage.begin("up")
    up.shows("preparing")
    assert "still being prepared" in cluster.ddplaunch("status").stderr
    assert "Ended a launch" in cluster.ddplaunch("down").stderr
    assert up.wait() == 3
