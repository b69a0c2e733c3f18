"""What only real hosts can show: the relay, full disks, and an unprivileged user."""

import json
import os
import sys
import textwrap

import pytest

from tests.support.cluster import wait_until
from tests.workdir.trees import read, write

MB = 10**6
PUSH = """
    import dataclasses, json, sys
    from ddplaunch.remote.cluster import Cluster, each
    from ddplaunch.errors import Error
    from ddplaunch.spec.load import load_spec
    from ddplaunch.workdir.sync.push import push

    def listener(event):
        if sys.argv[1:] and getattr(event, "done", 0):
            sys.argv.pop()
            print("uploading", flush=True)
            input()

    spec = load_spec("cluster.yaml")
    with Cluster() as cluster:
        try:
            report = push(spec.sync, each(cluster.agent, spec.nodes), listener)
        except Error as error:
            sys.exit(str(error))
    print(json.dumps(dataclasses.asdict(report)))
"""


def prepare(cluster, size=MB):
    source = write(cluster.project / "code", {"train.py": "one", "pkg/link": "-> ../train.py"})
    (source / "blob").write_text(os.urandom(size).hex())  # Compresses to a little over `size`.
    cluster.spec(sync="code", workdir="~/it's work")
    return source


def copy_on(host):
    return read(host.home / "it's work")


def sync(cluster):
    finished = cluster.python(PUSH)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


def sync_until_uploading(cluster):
    argv = [sys.executable, "-c", textwrap.dedent(PUSH), "pause"]
    process = cluster.launcher.start(argv, stdin=-1)
    assert process.stdout.readline() == "uploading\n"
    return process


def test_the_uplink_carries_each_byte_once(cluster):
    hosts = [cluster.host(f"gpu{n}", docker0=True, shared_home=n > 2) for n in range(1, 5)]
    source = prepare(cluster)
    hosts[1].write("it's work/train.py", "one")
    report = sync(cluster)
    assert MB < report["uploaded"] < 1.3 * MB
    assert sorted(node["files"] for node in report["nodes"]) == [0, 2, 3, 3]
    assert all(copy_on(host) == read(source) for host in hosts)


def test_nodes_that_cannot_reach_the_first_find_another_seed(cluster):
    hosts = [cluster.host(f"gpu{n}") for n in range(1, 4)]
    hosts[0].firewall("tcp dport != 22 drop")
    source = prepare(cluster)
    assert 2 * MB < sync(cluster)["uploaded"] < 2.6 * MB
    assert all(copy_on(host) == read(source) for host in hosts)


def test_the_launcher_takes_over_from_a_relay_that_breaks(cluster):
    hosts = [cluster.host("gpu1"), cluster.host("gpu2")]
    source = prepare(cluster, 12 * MB)
    process = sync_until_uploading(cluster)
    rule = f"ip saddr {hosts[0].address} meta l4proto tcp reject with tcp reset"
    hosts[1].nft(f"table inet cut {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}")
    hosts[1].run(f"ss -K dst {hosts[0].address}", root=True)
    output, errors = process.communicate("\n", 100)
    assert process.returncode == 0, errors
    assert json.loads(output)["uploaded"] > 24 * MB
    assert all(copy_on(host) == read(source) for host in hosts)


def test_a_killed_sync_changes_nothing(cluster):
    hosts = [cluster.host("gpu1"), cluster.host("gpu2")]
    source = prepare(cluster, 12 * MB)
    sync_until_uploading(cluster).kill()
    wait_until(lambda: not cluster.processes())
    for host in hosts:
        assert copy_on(host) == {}
        assert not (host.home / "it's work/.ddplaunch/sync/incoming").exists()
    sync(cluster)
    assert all(copy_on(host) == read(source) for host in hosts)


@pytest.mark.parametrize("full", [0, 1])
def test_a_full_disk_is_named(cluster, full):
    hosts = [cluster.host(f"gpu{n}", sizes={"home": "1m"} if n == full else {}) for n in (0, 1)]
    prepare(cluster, 12 * MB)
    (problem,) = cluster.python(PUSH).stderr.splitlines()
    assert problem.startswith(f"gpu{full}: No space left on device")
    assert copy_on(hosts[full]) == {}


@pytest.mark.parametrize("lacking", [0, 1])
def test_the_launcher_serves_a_node_whose_python_lacks_ssl(cluster, lacking):
    hosts = [cluster.host(f"gpu{n}") for n in range(3)]
    python = hosts[lacking].run("command -v python3").stdout.strip()
    hide_ssl = "import sys;sys.modules['_ssl']=None"
    wrapper = f'#!/bin/sh\nexec {python} $1 $2 $3 $4 "{hide_ssl};$5" "$6"\n'
    hosts[lacking].write("/usr/local/bin/python3", wrapper, mode=0o755)
    source = prepare(cluster)
    assert 2 * MB < sync(cluster)["uploaded"] < 2.6 * MB
    assert all(copy_on(host) == read(source) for host in hosts)


def test_nodes_relay_whatever_their_clocks_say(cluster):
    years = 20 * 365 * 86400
    hosts = [cluster.host("gpu1", clock_skew=years), cluster.host("gpu2", clock_skew=-years)]
    source = prepare(cluster)
    assert sync(cluster)["uploaded"] < 1.3 * MB
    assert all(copy_on(host) == read(source) for host in hosts)
