"""`data` on real hosts: the relay, real disks, and an unprivileged user."""

import json
import os

from tests.support.cluster import wait_until
from tests.workdir.trees import read, write

MB = 10**6


def prepare(cluster, size, **keys):
    data = write(cluster.project / "data", {"labels": "cat"})
    (data / "labels").chmod(0o444)
    (data / "tokens").write_text(os.urandom(size).hex())  # Compresses to a little over `size`.
    cluster.spec(data=["data/"], workdir="~/it's work", **keys)
    return data


def copy_on(host):
    return read(host.home / "it's work/data")


def sync(cluster):
    finished = cluster.ddplaunch("sync", "--json")
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


def staged_on(host):
    return sum(path.lstat().st_size for path in host.home.glob("*/.ddplaunch/data/incoming/*"))


def test_up_uploads_data_once_for_nodes_and_spares(cluster):
    *nodes, spare = hosts = [cluster.host(f"gpu{n}") for n in range(3)]
    entries = {"nodes": [host.entry for host in nodes], "spares": [spare.entry], "restarts": 1}
    entries["checkpoints"] = "none"
    data = prepare(cluster, MB, run=["-c", "print(open('data/labels').read())"], **entries)
    finished = cluster.ddplaunch("up")
    assert (finished.returncode, finished.stdout.count("] cat")) == (0, 2), finished.stderr
    assert all(copy_on(host) == read(data) for host in hosts)
    assert cluster.ddplaunch("sync").stdout == "gpu[0-2]: data: up to date\n"
    (data / "tokens").write_text(os.urandom(MB).hex())
    assert MB < sync(cluster)["uploaded"] < 1.3 * MB


def test_a_killed_upload_resumes_on_every_node(cluster):
    hosts = [cluster.host("gpu1"), cluster.host("gpu2")]
    data = prepare(cluster, 12 * MB)
    cluster.launcher.limit_uplink("20mbit")
    process = cluster.start("sync")
    wait_until(lambda: min(map(staged_on, hosts)) > 12 * MB, 60)
    process.kill()
    wait_until(lambda: not cluster.processes(), 60)
    assert [copy_on(host) for host in hosts] == [{}, {}]
    assert sync(cluster)["uploaded"] < 7.5 * MB
    assert all(copy_on(host) == read(data) for host in hosts)


def test_too_little_room_is_refused_before_any_node_gets_data(cluster):
    hosts = [cluster.host("gpu1"), cluster.host("gpu2", sizes={"home": "1m"})]
    prepare(cluster, MB)
    finished = cluster.ddplaunch("sync")
    assert finished.returncode == 3
    assert "gpu2: `data` needs 2.0 MB in /home/ubuntu/it's work, and" in finished.stderr
    assert [(copy_on(host), staged_on(host)) for host in hosts] == [({}, 0)] * 2


def test_a_link_on_the_node_leads_the_data_to_another_disk(cluster):
    host = cluster.host("gpu1", sizes={"home": "1m"})
    host.mount_ext4("/home/ubuntu/disk")
    host.run("""mkdir "it's work" disk/set; ln -s ../disk/set "it's work/data" """)
    data = prepare(cluster, MB)
    sync(cluster)
    assert read(host.path("/home/ubuntu/disk/set")) == read(data)
    assert sorted(os.listdir(host.path("/home/ubuntu/disk/set"))) == ["labels", "tokens"]
    assert sync(cluster)["uploaded"] == 0


def test_a_disk_that_is_mounted_inside_the_data_gets_its_files(cluster):
    host = cluster.host("gpu1")
    host.mount_ext4("/home/ubuntu/w/data/part")
    write(cluster.project / "data", {"a": "1", "part/deep/b": "2"})
    cluster.spec(data="data", workdir="w")
    sync(cluster)
    assert read(host.path("/home/ubuntu/w/data")) == {"a": "1", "part/deep/b": "2"}


def test_the_launcher_goes_on_from_where_a_relay_broke(cluster):
    hosts = [cluster.host("gpu1"), cluster.host("gpu2")]
    data = prepare(cluster, 12 * MB)
    cluster.launcher.limit_uplink("20mbit")
    process = cluster.start("sync", "--json")
    wait_until(lambda: staged_on(hosts[1]) > 12 * MB, 60)
    rule = f"ip saddr {hosts[0].address} meta l4proto tcp reject with tcp reset"
    hosts[1].nft(f"table inet cut {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}")
    hosts[1].run(f"ss -K dst {hosts[0].address}", root=True)
    output, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    assert json.loads(output)["uploaded"] < 22 * MB
    assert all(copy_on(host) == read(data) for host in hosts)


def test_replace_stops_the_old_run_only_if_the_data_can_be_sent(cluster):
    host = cluster.host("gpu1")
    data = prepare(cluster, 1, run=["-c", "import time; time.sleep(600)"])
    assert cluster.ddplaunch("up", "--detach").returncode == 0
    write(data, {"tokens": "mine"})
    host.write("it's work/data/tokens", "the node's")
    refused = cluster.ddplaunch("up", "--replace", "--detach")
    assert (refused.returncode, "Replacing" in refused.stderr) == (3, False)
    replaced = cluster.ddplaunch("up", "--replace", "--overwrite", "--set", "run=-c pass")
    assert replaced.returncode == 0, replaced.stderr
    assert copy_on(host) == read(data)
