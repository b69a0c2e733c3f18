"""Restarts, spares and lost nodes, all decided on the nodes."""

import os
import re
import shutil
import signal

import pytest

from tests.support.cluster import CHECKOUT, wait_until
from tests.support.stage import PATIENCE, RESET, Command, Stage, block, pids, send, unblock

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


def test_a_spare_replaces_a_lost_node_and_attempts_never_overlap(cluster):
    stage = Stage(cluster, 3, "--linger")
    head, lost, spare = stage.hosts
    cluster.spec(
        **stage.keys,
        nodes=[head.entry, lost.entry],
        spares=[spare.entry],
        restarts=1,
        restart_args="--resume",
        node_timeout="2s",
        stop_grace="2s",
        on_exit=TELL,
    )
    up = stage.up(ranks=2)
    assert "--skip-check shared-workdir" in up.err
    block(lost, head, spare)
    block(head, lost)
    wait_until(lambda: pids(spare, "torchrun"), timeout=PATIENCE)
    assert not pids(lost, "worker")
    up.shows("[gpu3 1] ready: attempt 1 of a world of 2 --linger --resume")
    wait_until(lambda: not pids(lost, "guard"))
    for host in (head, spare):  # Now the launcher has only the word of the node that was cut off.
        block(host, cluster.launcher, action=RESET)
    up.shows("reconnecting", 2)
    assert stage.json("status")["verdict"] is None
    unblock(head, spare)
    stage.finish()
    assert up.wait() == 0
    assert "Attempt 1 failed: gpu2 was lost" in up.err
    assert told(stage) == ["succeeded\n", None, None]


def test_min_nodes_goes_on_without_a_node_that_shuts_down(cluster):
    stage = Stage(cluster, 3, restarts=2, min_nodes=2)
    up = stage.up()
    send(stage.hosts[1], "supervisor", signal.SIGTERM)
    up.shows("[gpu3 1] ready: attempt 1 of a world of 2")
    wait_until(lambda: not pids(stage.hosts[1], "guard"))
    send(stage.hosts[2], "supervisor", signal.SIGTERM)
    assert up.wait() == 1
    assert "was lost" in up.err and "Too few nodes are left" in up.err


def test_a_lost_head_ends_the_run_everywhere_and_one_survivor_says_so(cluster):
    stage = Stage(cluster, 3, restarts=3, node_timeout="2s", stop_grace="1s", on_exit=TELL)
    stage.detach()
    stage.hosts[0].power_off()
    wait_until(lambda: not cluster.processes(), timeout=PATIENCE)
    assert told(stage) == [None, "lost: the head, gpu1, was lost: silent for 2 s\n", None]
    rule = f"type filter hook output priority 0; ip daddr {stage.hosts[0].address} reject;"
    cluster.launcher.nft(f"table ip quick {{ chain out {{ {rule} }}; }}")  # Spares a time-out.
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
    undisturbed = cluster.ddplaunch(*args)
    assert undisturbed.returncode == 0, undisturbed.stderr
    up = Command(cluster, *args)
    for host, number, step in ((hosts[1], signal.SIGKILL, 100), (hosts[0], signal.SIGSEGV, 400)):
        up.shows(f"step  {step}")
        (worker,) = (p.pid for p in host.processes() if "train.py" in p.command)
        os.kill(worker, number)
    assert up.wait() == 0, up.err
    starts = [int(step) for step in re.findall(r"rank 1 .* starts at step (\d+)", up.out)]
    assert len(starts) == 3 and 0 == starts[0] < starts[1] < starts[2]
    weights = [re.findall(r"weights (\w+)", text) for text in (undisturbed.stdout, up.out)]
    assert len(weights[0]) == 2 and weights[0] == weights[1]
    assert not (hosts[1].home / "resume/last.pt").exists()
