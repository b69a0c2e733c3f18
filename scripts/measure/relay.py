"""What scripts/bench-relay runs."""

import json
import os
import statistics
import sys
import time
from pathlib import Path

from tests.support.cluster import Cluster, wait_until
from tests.support.rented import TRAIN, authorized, rent, spec, weights

COLUMNS = {"one way": ".0f", "both ways": ".0f", "all-reduce": ".0f", "hop": ".3f"}


def samples(cluster, hosts, network, *args):
    spec(cluster, ["job.py", *args], nodes=[host.entry for host in hosts], network=network)
    result = cluster.ddplaunch("up", timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout.partition("samples ")[2].splitlines()[0])


def speed(cluster):
    rented, direct = rent(cluster, 2), [cluster.host("a"), cluster.host("b")]
    cluster.write("job.py", Path(__file__).with_name("relay_job.py").read_text())
    rented[1].write(".ssh/id_ed25519", cluster.launcher.key.read_text(), 0o600)
    login = ["-oStrictHostKeyChecking=no", f"ssh://{rented[0].entry}"]
    rows = {"direct": samples(cluster, direct, "direct")["job"]}
    rows |= samples(cluster, rented, "ssh", *login)
    rows["network: ssh"] = rows.pop("job")
    print(f"Medians: MB/s in each direction, and ms a hop. Load: {os.getloadavg()[0]:.1f}")
    print(" " * 16, *(f"{column:>10}" for column in COLUMNS))
    for name, row in rows.items():
        cells = (
            format(statistics.median(row[column]), form) if column in row else ""
            for column, form in COLUMNS.items()
        )
        print(f"{name:16}", *(f"{cell:>10}" for cell in cells))


def launches(cluster, count=50):
    hosts = rent(cluster, 4)
    before, seen = authorized(hosts), set()
    cluster.write("train.py", TRAIN)
    spec(cluster, "train.py", procs=2, start="warm")
    for number in range(1, int(count) + 1):
        began = time.monotonic()
        found = weights(cluster.ddplaunch("up", timeout=600))
        seen.update(found)
        assert (len(found), len(seen)) == (8, 1)
        assert authorized(hosts) == before
        wait_until(lambda: not cluster.leftovers())
        print(f"launch {number}: succeeded in {time.monotonic() - began:.0f} s", flush=True)


if __name__ == "__main__":
    name, *args = sys.argv[1:] or ["speed"]
    with Cluster() as cluster:
        {"speed": speed, "launches": launches}[name](cluster, *args)
