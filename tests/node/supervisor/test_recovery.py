"""Restarts, spares and lost nodes, all decided on the nodes."""

import json
import os
import re
import shutil
import signal
from contextlib import suppress

import pytest

from tests.support.cluster import CHECKOUT, wait_until
from tests.support.stage import PATIENCE, Command, Stage, block, pids, refuse, send, unblock

CONFIGS = CHECKOUT / "configs"
TELL = 'echo "$DDPLAUNCH_VERDICT" >> told'


def told(stage):
    return [
        (h.home / "told").read_text() if (h.home / "told").exists() else None for h in stage.hosts
    ]


def test_restarts_need_no_launcher_and_stop_after_two_equal_early_failures(cluster):
    stage = Stage(cluster, restarts=9, restart_args="--resume", rendezvous={"port": 29500})
    stage.detach()
    for host, order in ((1, "sys.exit(3)"), (0, "1 / 0"), (1, "1 / 0")):
        stage.tell(host, order)
        wait_until(lambda h=host: not (stage.hosts[h].home / f"do-{h}").exists(), timeout=PATIENCE)
        wait_until(lambda h=host: not pids(stage.hosts[h], "worker"))
        wait_until(lambda h=host: not pids(stage.hosts[1 - h], "worker"))
    logs = cluster.ddplaunch("logs", "-f")
    assert logs.returncode == 1
    assert "[gpu1 0] ready: attempt 0 of a world of 2\n" in logs.stdout
    assert "Attempt 1 failed: rank 1 on gpu2 exited with code 3" in logs.stderr
    assert "Attempt 2 failed: rank 0 on gpu1 raised ZeroDivisionError" in logs.stderr
    assert "in attempt 3" in logs.stderr and "failed early in the same way" in logs.stderr
    (folder,) = cluster.project.glob(".ddplaunch/*/logs")
    assert "ZeroDivisionError" in (folder / "attempt1/rank0.stderr.log").read_text()
    assert "ZeroDivisionError" in (folder / "attempt2/rank1.stderr.log").read_text()


def with_spares(cluster, nodes, spares, *flags, **keys):
    stage = Stage(cluster, nodes + spares, *flags)
    entries = [host.entry for host in stage.hosts]
    usual = {"restarts": 3, "node_timeout": "4s", "stop_grace": "2s", "on_exit": TELL}
    cluster.spec(**stage.keys, nodes=entries[:nodes], spares=entries[nodes:], **usual | keys)
    return stage, stage.up(ranks=nodes)


def test_a_spare_replaces_a_cut_off_node_which_comes_back_as_a_spare(cluster):
    stage, up = with_spares(cluster, 2, 1, "--linger", restart_args="--resume")
    head, lost, spare = stage.hosts
    block(lost, head, spare)
    block(head, lost)
    wait_until(lambda: pids(spare, "worker"), timeout=PATIENCE)
    assert not pids(lost, "worker")
    up.shows("[gpu3 1] ready: attempt 1 of a world of 2 --linger --resume")
    unblock(head, lost)
    up.shows("gpu2 is back")
    send(spare, "supervisor", signal.SIGTERM)
    up.shows("[gpu2 1] ready: attempt 2")
    stage.finish()
    assert up.wait() == 0
    assert "Attempt 1 failed: gpu2 was lost" in up.err
    assert told(stage) == ["succeeded\n", None, None]
    assert [cause[:13] for cause in stage.json("runs")[0]["earlier"]] == [
        "gpu2 was lost",
        "gpu3 is shutt",
    ]


def test_a_survivor_leads_when_the_head_dies_and_every_command_follows(cluster):
    stage, up = with_spares(cluster, 2, 1)
    head, other, spare = stage.hosts
    head.power_off()
    refuse(cluster, head)
    up.shows("[gpu3 0] ready: attempt 1 of a world of 2")
    up.shows("[gpu2 1] ready: attempt 1")
    assert "Attempt 1 failed: the head, gpu1, was lost: silent for 4 s" in up.err
    status = stage.json("status")
    assert (status["state"], status["head"], status["attempt"]) == ("running", "gpu2", 1)
    stage.tell(0, "1 / 0", spare)
    up.shows("ready: attempt 2", 2)
    assert cluster.ddplaunch("down").returncode == 3  # It cannot vouch for gpu1.
    assert up.wait() == 130
    assert (other.home / "told").read_text() == "stopped\n"


def test_a_head_that_is_cut_off_stops_its_ranks_before_the_majority_goes_on(cluster):
    stage, up = with_spares(cluster, 3, 0, "--linger", min_nodes=2)
    head, *others = stage.hosts
    block(head, *others)
    for other in others:
        block(other, head)
    up.shows("ready: attempt 1 of a world of 2")
    assert not pids(head, "worker")
    unblock(*stage.hosts)
    up.shows("gpu1 is back")
    stage.tell(0, "sys.exit(3)", others[0])
    up.shows("ready: attempt 2 of a world of 3", 3)
    assert "gpu1 joins, so the job grows again" in up.err
    stage.finish()
    assert up.wait() == 0
    assert told(stage) == [None, "succeeded\n", None]


def test_a_crashed_supervisor_costs_one_restart_and_a_head_that_shuts_down_another(cluster):
    stage, up = with_spares(cluster, 2, 0, min_nodes=1)
    send(stage.hosts[0], "supervisor")
    up.shows("ready: attempt 1 of a world of 2", 2)
    send(stage.hosts[0], "supervisor", signal.SIGTERM)
    up.shows("[gpu2 0] ready: attempt 2 of a world of 1")
    send(stage.hosts[1], "supervisor", signal.SIGTERM)
    assert up.wait() == 1
    assert "was lost" in up.err and "Too few nodes are left" in up.err
    assert "attempt 1: the supervisor on the head, gpu1, was ended by SIGKILL" in told(stage)[1]


def test_a_node_that_is_at_fault_is_swapped_for_a_spare(cluster):
    stage, up = with_spares(cluster, 2, 2)
    stage.tell(0, "raise RuntimeError('CUDA error: uncorrectable ECC error encountered')")
    up.shows("[gpu3 0] ready: attempt 1")
    for attempt in (1, 2):
        up.shows(f"[gpu2 1] ready: attempt {attempt}")
        stage.tell(1, "1 / 0")
    up.shows("[gpu4 1] ready: attempt 3")
    assert "gpu4 takes the place of gpu2, which is at fault" in up.err
    stage.finish()
    assert up.wait() == 0


def test_a_lost_head_ends_a_run_that_needs_it_and_one_survivor_says_so(cluster):
    stage = Stage(cluster, 3, restarts=3, node_timeout="2s", stop_grace="1s", on_exit=TELL)
    stage.detach()
    stage.hosts[0].power_off()
    wait_until(lambda: not cluster.processes(), timeout=PATIENCE)
    assert told(stage) == [None, "lost: the head, gpu1, was lost: silent for 2 s\n", None]
    refuse(cluster, stage.hosts[0])
    logs = cluster.ddplaunch("logs", "-f")
    assert (logs.returncode, "the head, gpu1, was lost" in logs.stderr) == (1, True), logs.stderr


@pytest.mark.timeout(300)
def test_the_resume_example_ends_with_the_same_weights_after_faults(cluster):
    hosts = [cluster.host("gpu1"), cluster.host("gpu2")]
    shutil.copytree(
        CONFIGS / "jobs", cluster.project / "jobs", ignore=shutil.ignore_patterns("__*")
    )
    shutil.copy(CONFIGS / "resume.yaml", cluster.project / "cluster.yaml")
    args = ["up", "--set", f"nodes=[{hosts[0].entry}, {hosts[1].entry}]", "--set", "spares=[]"]
    args += ["--set", "env.OMP_NUM_THREADS=1"]  # The hosts share their cores.
    undisturbed = cluster.ddplaunch(*args)
    assert undisturbed.returncode == 0, undisturbed.stderr
    hosts[0].run("rm resume/last.pt")
    up = Command(cluster, *args)

    def has_safe_checkpoint():
        status = json.loads(cluster.ddplaunch("status", "--json", *args[1:]).stdout)
        return status["checkpoint"] and status["checkpoint"]["files"]

    for host, number, step in ((hosts[1], signal.SIGKILL, 100), (hosts[0], signal.SIGSEGV, 400)):
        up.shows(f"step  {step}")
        (worker,) = (p.pid for p in host.processes() if "train.py" in p.command)
        os.kill(worker, signal.SIGSTOP)  # The example saves too often ever to be still.
        wait_until(has_safe_checkpoint, timeout=PATIENCE)
        os.kill(worker, number)
        with suppress(ProcessLookupError):
            os.kill(worker, signal.SIGCONT)
    assert up.wait() == 0, up.err
    starts = [int(step) for step in re.findall(r"rank 1 .* starts at step (\d+)", up.out)]
    assert len(starts) == 3 and 0 == starts[0] < starts[1] < starts[2], up.err
    weights = [re.findall(r"weights (\w+)", text) for text in (undisturbed.stdout, up.out)]
    assert len(weights[0]) == 2 and weights[0] == weights[1]
