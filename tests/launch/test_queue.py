"""`up --queue`, `status --all`, and whose run it is."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

from tests.support.cluster import wait_until
from tests.support.stage import PATIENCE
from tests.support.window import Window

# It logs its start and its end, and waits for the file that its first argument names.
JOB = """
import os, sys, time
def log(word):
    with open(os.path.expanduser("~/log"), "a") as file:
        print(word, sys.argv[1], VERSION, os.path.exists("extra.py"), os.environ["SET"], file=file)
log("start")
while not os.path.exists(os.path.expanduser("~/" + sys.argv[1])):
    time.sleep(0.02)
log("end")
sys.exit(sys.argv[1] == "bad")
"""
KEYS = {
    "run": "job.py",
    "sync": ".",
    "workdir": "~/work",
    "setup": "grep -o 'v[0-9]' job.py > ~/set",
    "activate": "export SET=$(cat ~/set)",
    "on_exit": 'echo "$DDPLAUNCH_STATE $DDPLAUNCH_QUEUED $DDPLAUNCH_OTHERS" >> ~/exits',
}


def write(cluster, version):
    (cluster.project / "job.py").write_text(f"VERSION = 'v{version}'{JOB}")


def queue(cluster, *args, **keywords):
    done = cluster.ddplaunch("up", "-d", "--json", "--queue", *args, **keywords)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def lines(host, name="log"):
    return host.path(name).read_text().splitlines() if host.path(name).exists() else []


def end(cluster):
    wait_until(lambda: not cluster.processes(), timeout=2 * PATIENCE, interval=0.2)


def test_runs_start_in_order_each_with_its_own_code(cluster):
    hosts = [cluster.host("gpu1"), cluster.host("gpu2")]
    cluster.spec(**KEYS)
    write(cluster, 1)
    assert queue(cluster, "--", "first")["state"] == "running"
    write(cluster, 2)
    (cluster.project / "extra.py").write_text("")
    assert queue(cluster, "--", "bad")["state"] == "queued"
    dropped = queue(cluster, "--", "dropped")["id"]
    write(cluster, 3)
    (cluster.project / "extra.py").unlink()
    queue(cluster, "--", "last")
    write(cluster, 4)
    typo = cluster.ddplaunch("up", "--queue", "--set", "run=jbo.py")
    assert typo.returncode == 3 and "`jbo.py` is not found" in typo.stderr

    listed = json.loads(cluster.ddplaunch("status", "--all", "--json").stdout)
    assert [(run["state"], run["arguments"][1]) for run in listed] == [
        ("running", "first"),
        *(("queued", name) for name in ("bad", "dropped", "last")),
    ]
    assert "job.py dropped" in cluster.ddplaunch("runs").stdout
    assert "job.py" in cluster.ddplaunch("stacks").stdout
    assert cluster.ddplaunch("down").returncode == 2
    assert cluster.ddplaunch("down", "--run", dropped).returncode == 0
    assert "v1" in hosts[1].path("work/job.py").read_text()

    for name in ("first", "bad", "last"):
        wait_until(lambda name=name: f"start {name}" in str(lines(hosts[1])), timeout=PATIENCE)
        cluster.write(name, "")
    end(cluster)
    runs = ("first v1 False v1", "bad v2 True v2", "last v3 False v3")
    assert [line for line in lines(hosts[1]) if line.startswith("start")] == [
        f"start {run}" for run in runs
    ]
    assert lines(hosts[0], "exits") == ["succeeded 2 2", "failed 1 1", "succeeded 0 0"]


def test_runs_that_are_queued_at_once_neither_overlap_nor_deadlock(cluster):
    hosts = [cluster.host(f"gpu{n}", shared_home=True) for n in (1, 2)]
    write(cluster, 1)
    cluster.spec(**KEYS, restarts=1, checkpoints="out")
    queue(cluster, "--", "first")
    orders = [[host.entry for host in hosts], [host.entry for host in hosts[::-1]]]

    def add(n):
        return queue(cluster, "--set", f"nodes={orders[n % 2]}", "--", f"run{n}")

    with ThreadPoolExecutor() as pool:
        list(pool.map(add, range(3)))
    for name in ("run0", "run1", "run2", "first"):
        cluster.write(name, "")
    end(cluster)
    names = [line.split()[1] for line in lines(hosts[0])]
    assert len(set(names)) == 4 and names == [name for name in names[::4] for _ in range(4)]


def test_a_failed_setup_does_not_hold_up_a_run_with_checkpoints_and_a_spare(cluster):
    hosts = [cluster.host(f"gpu{n}") for n in (1, 2)]
    write(cluster, 1)
    nodes = {"nodes": hosts[0].entry, "spares": hosts[1].entry}
    cluster.spec(**KEYS, **nodes, restarts=1, checkpoints="out")
    queue(cluster, "--", "first")
    broken = queue(cluster, "--set", "setup=echo no network; exit 5", "--", "broken")["id"]
    last = queue(cluster, "--", "last")["id"]
    for name in ("last", "first"):
        cluster.write(name, "")
    failed = cluster.ddplaunch("logs", "-f", "--run", broken)
    assert failed.returncode == 1 and "[gpu1 setup] no network" in failed.stdout
    assert "`setup` failed with exit code 5" in failed.stderr
    assert cluster.ddplaunch("logs", "-f", "--run", last).returncode == 0


def test_replace_goes_before_the_queue(cluster):
    host = cluster.host("gpu1")
    write(cluster, 1)
    cluster.spec(**KEYS)
    queue(cluster, "--", "first")
    queue(cluster, "--", "last")
    for name in ("last", "new"):
        cluster.write(name, "")
    assert cluster.ddplaunch("up", "--replace", "--", "new").returncode == 0
    end(cluster)
    assert [line.split()[1] for line in lines(host)] == ["first", "new", "new", "last", "last"]
    assert lines(host, "exits")[0] == "stopped 1 2"


def test_someone_elses_run_is_stopped_only_on_purpose(cluster):
    cluster.host("gpu1").write("job.py", "import time; time.sleep(600)")
    spec = cluster.spec(run="job.py")
    run = queue(cluster, env={"USER": "ann"})["id"]
    (mine := cluster.home / "mine").mkdir()
    (mine / spec.name).write_text(spec.read_text())
    refused = cluster.ddplaunch("down", cwd=mine)
    assert refused.returncode == 2 and "launched by ann@laptop" in refused.stderr
    assert "ann@laptop" in cluster.ddplaunch("status", "--all", cwd=mine).stdout
    with contextlib.closing(Window(cluster, "down", mine / spec.name, "--run", run)) as window:
        window.shows("ann@laptop. Stop it?")
        window.type("y\n")
        assert window.process.wait(PATIENCE) == 0
