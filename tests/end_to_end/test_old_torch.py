"""The releases that people still rent, for real."""

import json

import pytest

from tests.end_to_end.jobs import script, trained, venv
from tests.support.cluster import wait_until

pytestmark = pytest.mark.slow
on_both = pytest.mark.parametrize("release", ["1.8.1", "1.12.1"])


def two_hosts(cluster, release, **options):
    return [cluster.host(name, venv=venv(release), **options) for name in "ab"]


@on_both
def test_uneven_nodes(cluster, release):
    a, b = two_hosts(cluster, release)
    cluster.write("train.py", script())
    cluster.spec(
        run="train.py", nodes=[{"host": a.entry, "procs": 1}, {"host": b.entry, "procs": 3}]
    )
    found = trained(cluster.ddplaunch("up"), 4)
    assert [seen["LOCAL_RANK"] for seen in found] == list("0012")
    assert all(seen["torch"].startswith(release) for seen in found)


@pytest.mark.parametrize("etc_hosts", [None, ""], ids=["loopback", "unknown"])
def test_c10d_with_broken_host_names(cluster, etc_hosts):
    head, _ = two_hosts(cluster, "1.12.1", etc_hosts=etc_hosts)
    cluster.write("train.py", script())
    cluster.spec(run="train.py", procs=2, rendezvous={"backend": "c10d"})
    assert {seen["MASTER_ADDR"] for seen in trained(cluster.ddplaunch("up"), 4)} == {head.address}


def test_c10d_is_refused_before_it_existed(cluster):
    two_hosts(cluster, "1.8.1")
    cluster.write("train.py", script())
    cluster.spec(run="train.py", rendezvous={"backend": "c10d"})
    done = cluster.ddplaunch("up")
    assert done.returncode == 3
    assert "has no c10d rendezvous" in done.stderr


@pytest.mark.parametrize(
    ("release", "backend"), [("1.8.1", "static"), ("1.12.1", "static"), ("1.12.1", "c10d")]
)
def test_ipv6_only(cluster, release, backend):
    head, _ = two_hosts(cluster, release, networks={"eth0": cluster.network(ipv6=True)})
    cluster.write("train.py", script())
    cluster.spec(run="train.py", rendezvous={"backend": backend})
    assert {seen["MASTER_ADDR"] for seen in trained(cluster.ddplaunch("up"), 2)} == {head.address}


@pytest.mark.parametrize("release", ["1.8.1", "1.12.1", None])
@pytest.mark.parametrize("flags", [["--local_rank"], ["--local-rank"], []], ids=str)
def test_a_script_gets_the_local_rank_as_it_spells_it(cluster, release, flags):
    cluster.host("a", venv=venv(release))
    cluster.write("train.py", script(*flags))  # argparse refuses any other flag.
    cluster.spec(run="train.py", procs=2)
    given = [seen.get("local_rank") for seen in trained(cluster.ddplaunch("up"), 2)]
    assert given == ([0, 1] if flags else [None, None])


@on_both
def test_a_restart(cluster, release):
    two_hosts(cluster, release)
    crash = "if rank == 1 and not options.resume: raise RuntimeError('bad batch')\ndist.barrier()"
    cluster.write("train.py", script("--resume", after=crash))
    cluster.spec(run="train.py", restarts=1, restart_args="--resume=1", checkpoints="none")
    done = cluster.ddplaunch("up")
    assert [seen["resume"] for seen in trained(done, 2)] == [1, 1]
    assert "Attempt 1 failed: rank 1" in done.stderr


@on_both
def test_stacks(cluster, release):
    two_hosts(cluster, release)
    stray = "def load_data(): time.sleep(600)\nif rank == 3: load_data()\ndist.all_reduce(total)"
    cluster.write("train.py", script(after=stray))
    cluster.spec(run="train.py", procs=2)
    assert cluster.ddplaunch("up", "-d").returncode == 0

    def settled():
        groups = json.loads(cluster.ddplaunch("stacks", "--json").stdout)
        return [group["ranks"] for group in groups] == [[3], [0, 1, 2]] and (
            "load_data" in groups[0]["summary"] and "all_reduce" in groups[1]["summary"]
        )

    wait_until(settled, timeout=90, interval=1)
    assert cluster.ddplaunch("down").returncode == 0
