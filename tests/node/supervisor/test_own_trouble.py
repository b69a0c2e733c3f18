"""Trouble in ddplaunch, or between its supervisors, is not the job's."""

import json
import signal
import time

import pytest

from tests.support.cluster import wait_until
from tests.support.faults import STATE
from tests.support.stage import (
    PATIENCE,
    RESET,
    Stage,
    block,
    block_port,
    held,
    link_port,
    pids,
    send,
    unblock,
)

TELL = 'echo "$DDPLAUNCH_VERDICT" >> told'
FLOOD = "for n in range(50_000): print('x' * 99)"
SAVE_ON_SIGTERM = "signal.signal(15, lambda *_: (time.sleep({}), open('saved', 'w'), os._exit(0)))"


def nodes(stage):
    return [(node["state"], node["problem"]) for node in stage.json("status")["nodes"]]


def test_up_and_status_name_a_silent_node_and_the_job_goes_on(cluster):
    stage = Stage(cluster, 2, "--gloo")
    head = stage.hosts[0]
    up = stage.up()
    block_port(head, link_port(head))
    up.shows("gpu2: It is silent")
    assert "waits for it for up to 10 min" in up.err
    assert nodes(stage)[1][0] == "silent"
    assert "gpu1 has not heard from it" in cluster.ddplaunch("status").stdout
    assert stage.is_working(1)
    unblock(head)
    up.shows("gpu2 is back")
    stage.finish()
    assert up.wait() == 0, up.err


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["cut", "frozen head", "frozen node", "blocked port"])
def test_seventy_seconds_of_trouble_change_nothing_by_default(cluster, trouble):
    stage = Stage(cluster, 2, "--gloo", on_exit=TELL)
    head, other = stage.hosts
    up = stage.up()
    begin, end = {
        "cut": (other.cut, other.mend),
        "frozen head": (head.freeze, head.thaw),
        "frozen node": (other.freeze, other.thaw),
        "blocked port": (lambda: block_port(head, link_port(head)), lambda: unblock(head)),
    }[trouble]
    begin()
    time.sleep(70)
    end()
    stage.finish()
    assert up.wait() == 0, up.err
    assert (head.home / "told").read_text() == "succeeded\n"


def test_a_failure_names_the_silent_node_and_on_exit_waits_for_its_ranks(cluster):
    stage = Stage(cluster, on_exit=TELL)
    head, other = stage.hosts
    run = stage.detach()
    block_port(head, link_port(head))
    stage.tell(0, "1 / 0")
    verdict = wait_until(lambda: stage.json("status")["verdict"], timeout=PATIENCE)
    assert verdict["failure"]["summary"].endswith("division by zero (while gpu2 was silent)")
    assert stage.is_working(1)
    assert not (head.home / "told").exists()
    logs = cluster.ddplaunch("logs", "-f", "--run", run)  # It reaches gpu2, and so can stop it.
    assert (logs.returncode, "`on_exit` waits" in logs.stderr) == (1, True), logs.stderr
    assert not pids(other, "worker")
    assert "while gpu2 was silent" in (head.home / "told").read_text()


def test_down_returns_with_a_dead_node_and_only_a_kill_gives_up_on_exit(cluster):
    stage = Stage(cluster, on_exit=TELL)
    head, other = stage.hosts
    stage.detach()
    block(other, head, cluster.launcher, action=RESET)
    down = cluster.ddplaunch("down")
    assert (down.returncode, "`on_exit` waits" in down.stderr) == (3, True), down.stderr
    assert not pids(head, "worker")
    wait_until(lambda: cluster.ddplaunch("down", "--kill") and not pids(head, "guard"), PATIENCE)
    assert not (head.home / "told").exists()
    other.power_off()


@pytest.mark.parametrize("victim", [0, 1])
def test_ranks_that_lose_a_dead_node_get_a_verdict_that_names_it(cluster, victim):
    stage = Stage(cluster, 2, "--gloo")
    dead, survivor = stage.hosts[victim], stage.hosts[1 - victim]
    up = stage.up()
    block(dead, cluster.launcher, action=RESET)
    send(dead, "agent")  # Or it might still tell the launcher what happens next.
    send(dead, "guard")
    send(dead, "supervisor")
    assert up.wait() == 1
    assert f"{dead.name}{',' * (not victim)} was lost: it is silent" in up.err, up.err
    assert not pids(survivor, "guard")
    dead.power_off()


def test_a_one_node_run_has_nothing_to_time_out(cluster):
    stage = Stage(cluster, 1, node_timeout="1s", hang_timeout="4s")
    up = stage.up()
    stage.hosts[0].freeze()
    time.sleep(5)
    stage.hosts[0].thaw()
    assert stage.is_working(0)
    stage.finish()
    assert up.wait() == 0, up.err


def test_a_head_that_thaws_after_the_others_have_left_ends_too(cluster):
    stage = Stage(cluster, node_timeout="1s", stop_grace="1s")
    head, other = stage.hosts
    stage.detach()
    head.freeze()
    wait_until(lambda: not other.processes(), timeout=PATIENCE)
    head.thaw()
    wait_until(lambda: not head.processes(), timeout=PATIENCE)
    assert stage.json("status")["state"] == "lost"


def test_down_stops_a_run_whose_node_is_frozen(cluster):
    stage = Stage(cluster, 1)
    stage.detach()
    (host,) = stage.hosts
    host.freeze()
    assert stage.json("down")["state"] == "stopped"
    wait_until(lambda: not pids(host, "worker") + pids(host, "guard"), timeout=PATIENCE)
    host.thaw()  # A login of `up` may have been closing.


def test_a_supervisor_that_cannot_run_costs_counted_lines_and_down_keeps_the_grace(cluster):
    stage = Stage(cluster, 1)
    (host,) = stage.hosts
    stage.tell(0, SAVE_ON_SIGTERM.format(2))
    stage.detach()
    assert stage.is_working(0)
    with held(host, "supervisor"):
        stage.tell(0, FLOOD)
        wait_until(lambda: not (host.home / "do-0").exists())
        assert stage.is_working(0)
    wait_until(lambda: stage.json("status")["nodes"][0]["dropped_lines"] > 40_000)
    with held(host, "supervisor"):
        down = stage.begin("down")
        wait_until((host.home / "saved").exists, timeout=PATIENCE)
    assert down.wait() == 0, down.err


def test_a_node_whose_supervisor_cannot_run_is_paused_before_a_spare_starts(cluster):
    stage = Stage(cluster, 3)
    head, stuck, spare = stage.hosts
    entries = {"nodes": [head.entry, stuck.entry], "spares": [spare.entry]}
    cluster.spec(**stage.keys, **entries, restarts=1, node_timeout="2s")
    up = stage.up(ranks=2)
    with held(stuck, "supervisor"):
        wait_until(lambda: pids(spare, "worker"), timeout=PATIENCE)
        mark = stage.said(1)
        up.shows("[gpu3 1] line 10")
        assert stage.said(1) == mark
    stage.finish()
    assert up.wait() == 0, up.err


@pytest.mark.parametrize("start", ["cold", "warm"])
def test_restarts_work_with_the_state_folder_and_tmp_on_a_full_ext4(cluster, start):
    stage = Stage(cluster, 1, restarts=1, start=start)
    (host,) = stage.hosts
    for path in (STATE, "/tmp"):
        host.mount_ext4(path)
    up = stage.up()
    for path in (STATE, "/tmp"):
        host.fill(path)
    stage.tell(0, "sys.exit(3)")
    wait_until(lambda: stage.json("status")["attempt"] == 1, timeout=PATIENCE)
    stage.finish()
    assert up.wait() == 0, up.err
    assert "succeeded" in up.err and "in attempt 2" in up.err
    host.run("rm -r /tmp/ballast*")


def test_a_stalled_state_disk_neither_blocks_the_job_nor_shortens_the_grace(cluster):
    stage = Stage(cluster, 1)
    (host,) = stage.hosts
    host.mount_ext4(STATE, 64)
    stage.tell(0, SAVE_ON_SIGTERM.format(7))
    stage.detach()
    assert stage.is_working(0)
    host.run(f"fsfreeze --freeze {STATE}", root=True)
    try:
        stage.tell(0, FLOOD.replace("50_", "100_"))
        wait_until(lambda: not (host.home / "do-0").exists())
        assert stage.is_working(0)
        down = cluster.ddplaunch("down")
    finally:
        host.run(f"fsfreeze --unfreeze {STATE}", root=True)
    assert (down.returncode, "stalled disk" in down.stderr) == (0, True), down.stderr
    assert (host.home / "saved").exists()


def test_a_deleted_state_folder_leaves_answers_true_and_restarts_working(cluster):
    stage = Stage(cluster, restarts=1)
    run = stage.detach()
    for host in stage.hosts:
        host.run(f"mv {STATE} deleted; rm -r deleted /tmp/ddplaunch-*")
    status = stage.json("status")
    assert (status["id"], status["state"]) == (run, "running")
    logs = stage.begin("logs", "-f")
    stage.tell(1, "sys.exit(3)")
    logs.shows("ready: attempt 1", 2)
    assert stage.json("down")["state"] == "stopped"
    assert logs.wait() == 130


STRANGER = """
import json, socket, sys
names = [line.split()[-1][1:] for line in open("/proc/net/unix") if " 00010000 " in line]
answers = []
for name in set(names):
    for words in (b"kill\\n", b"kill 1\\n", b"1 shim 0\\nRANK=0"):
        with socket.socket(socket.AF_UNIX) as caller:
            caller.connect("\\0" + name)
            caller.sendall(words)
            caller.shutdown(socket.SHUT_WR)
            answers.append(len(caller.recv(99)))
print(json.dumps(answers))
"""


def test_root_without_the_token_can_neither_stop_the_run_nor_start_a_rank(cluster):
    stage = Stage(cluster, 1)
    (host,) = stage.hosts
    up = stage.up()
    host.write("stranger.py", STRANGER)
    assert json.loads(host.run("python3 stranger.py", root=True).stdout) == [0] * 6
    assert stage.is_working(0) and len(pids(host, "worker")) == 1
    send(host, "guard", signal.SIGKILL)  # The job can do without that too.
    stage.finish()
    assert up.wait() == 0, up.err


def test_up_tells_the_others_when_it_finds_the_head_restarted(cluster):
    stage = Stage(cluster, on_exit=TELL)
    head, other = stage.hosts
    up = stage.up()
    send(head, "guard")
    send(head, "supervisor")
    assert up.wait() == 1
    assert "the supervisor on gpu1 is gone" in up.err
    assert (other.home / "told").read_text().startswith("lost: the head, gpu1, was lost")
