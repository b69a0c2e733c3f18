"""How a run ends, and that nothing is left."""

import os
import signal

from tests.support.cluster import wait_until
from tests.support.stage import RESET, Stage, block, pids, send

ESCAPE = (
    "import subprocess; subprocess.run(['env', '-i', 'setsid', '-f', 'sh', '-c',"
    " 'trap \"\" TERM; while :; do sleep 1; done'])"
)


def escaped(host):
    return [process for process in host.processes() if "trap" in process.command]


def test_a_failure_ends_escaped_grandchildren_and_spares_strangers(cluster):
    stage = Stage(cluster)
    for rank, host in enumerate(stage.hosts):
        host.run("setsid -f sleep 4321 >/dev/null 2>&1")
        stage.tell(rank, ESCAPE)
    up = stage.up()
    assert all(wait_until(lambda host=host: escaped(host)) for host in stage.hosts)
    stage.tell(
        1, "import threading; threading.Thread(target=time.sleep, args=[999]).start(); 1 / 0"
    )
    assert up.wait() == 1
    assert "rank 1 on gpu2 raised ZeroDivisionError: division by zero" in up.err
    assert "Rank 0 stopped on our signal." in up.err
    wait_until(lambda: [p.command for p in cluster.processes()] == ["sleep 4321"] * 2)
    for process in cluster.processes():
        os.kill(process.pid, signal.SIGKILL)


def test_a_job_that_traps_sigterm_gets_its_grace_and_is_no_success(cluster):
    stage = Stage(cluster, 2, "--linger")
    up = stage.up()
    stage.tell(1, "import atexit; atexit.register(lambda: (time.sleep(2), print('saved'))); 1 / 0")
    up.shows("[gpu2 1] saved")
    assert stage.is_working(0)
    assert pids(stage.hosts[0], "torchrun")
    stage.finish()
    assert up.wait() == 1
    assert up.out.count("got SIGTERM") == 1
    assert "rank 1 on gpu2 raised ZeroDivisionError" in up.err


def test_ctrl_c_stops_and_a_second_one_kills(cluster):
    stage = Stage(
        cluster,
        2,
        "--linger",
        stop_grace="10m",
        on_exit="sleep 0.5; echo $DDPLAUNCH_STATE $DDPLAUNCH_EXIT_CODE",
    )
    up = stage.up()
    up.interrupt()
    up.shows("got SIGTERM", 2)
    assert stage.is_working(1)
    up.interrupt()
    assert up.wait() == 130
    assert "was stopped" in up.err.splitlines()[-1]
    assert up.out.count("got SIGTERM") == 2
    assert up.out.count("on_exit]") == up.out.count("[gpu1 on_exit] stopped 130\n") == 1


def test_the_last_rank_is_left_to_finish(cluster):
    stage = Stage(cluster, stop_grace="0s", node_timeout="2s")
    up = stage.up()
    stage.finish(stage.hosts[0])
    wait_until(lambda: not pids(stage.hosts[0], "worker"))
    mark = stage.said(1)
    wait_until(lambda: stage.said(1) > mark + 100, timeout=60)
    assert [node["state"] for node in stage.json("status")["nodes"]] == ["idle", "running"]
    stage.finish()
    assert up.wait() == 0


def test_down_cleans_up_after_the_supervisor_and_its_guard_were_killed(cluster):
    stage = Stage(cluster, 1)
    (host,) = stage.hosts
    stage.tell(0, "import subprocess; subprocess.Popen(['sleep', '777'], start_new_session=True)")
    stage.detach()
    assert stage.is_working(0)
    send(host, "guard")
    send(host, "supervisor")
    wait_until(lambda: [p.command for p in host.processes()] == ["sleep 777"])
    assert stage.json("status")["state"] == "lost"
    assert cluster.ddplaunch("down").returncode == 0
    wait_until(lambda: not host.processes())
    stage.finish()
    assert cluster.ddplaunch("up").returncode == 0  # No lock is stale.


def test_the_verdict_has_the_cause_and_the_evidence_of_the_node(cluster):
    stage = Stage(cluster, 1, options={"sizes": {"/dev/shm": "4m"}})
    stage.tell(
        0,
        "import mmap; file = open('/dev/shm/batch', 'w+b'); os.unlink(file.name)\n"
        "file.truncate(1 << 24); os.fork() or (time.sleep(99), os._exit(0))\n"
        "mmap.mmap(file.fileno(), 0).write(bytes(1 << 24))",
    )
    failure = stage.json("up")["failure"]
    assert failure["summary"] == "rank 0 on gpu1 was ended by SIGBUS"
    assert failure["evidence"] == ["/dev/shm full: 0 MB free of 4 MB"]
    assert "/dev/shm" in failure["cause"] + failure["fix"]


def test_a_worker_behind_a_wrapper_gets_its_grace_and_cannot_outlive_the_next_up(cluster):
    stage = Stage(cluster, 1, run="./start.sh")
    (host,) = stage.hosts
    host.write("start.sh", "#!/bin/sh\nPYTHONPATH=. python puppet.py --linger >log 2>&1\n", 0o755)
    stage.detach()
    assert stage.is_working(0)
    (first,) = pids(host, "worker")
    send(host, "guard")
    send(host, "supervisor")
    up = stage.begin("up")
    (second,) = wait_until(
        lambda: [pid for pid in pids(host, "worker") if pid != first], timeout=60
    )
    assert pids(host, "worker") == [second]
    wait_until(lambda: "ready" in (host.home / "log").read_text())
    up.interrupt()
    wait_until(lambda: "got SIGTERM" in (host.home / "log").read_text())
    mark = stage.said(0)
    wait_until(lambda: stage.said(0) > mark + 30)
    stage.finish()
    assert up.wait() == 130


def test_up_gives_the_verdict_even_if_on_exit_powers_the_node_off(cluster):
    stage = Stage(cluster, 1, on_exit="echo going down; sleep 600")
    stage.finish()
    up = stage.begin("up")
    up.shows("going down")
    block(stage.hosts[0], cluster.launcher, action=RESET)
    assert (up.wait(), "succeeded" in up.err, "reconnecting" in up.err) == (0, True, False)
    stage.hosts[0].power_off()
