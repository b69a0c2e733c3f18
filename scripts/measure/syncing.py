"""`sync` beside one rsync a node, all at once."""

import filecmp
import itertools
import os
import random
import time
from functools import partial

from scripts.measure.launchers import DDPLAUNCH
from scripts.measure.rig import Rig
from scripts.measure.table import faster, in_turn

NODES, FILES, UPLINK = 8, 5000, 50  # Mbit/s.
DATA_MEGABYTES = 64


def rsyncs(rig, arguments):
    code = (
        f'for node; do rsync {arguments} "$node:by-rsync/" & pids+=($!); done;'
        ' for pid in "${pids[@]}"; do wait $pid || exit; done'
    )
    return ["bash", "-c", code, "bash", *(host.name for host in rig.hosts)]


def write_code(folder, files):
    """Files of about 3 kB, which compress as source code does."""
    chance = random.Random(files)
    words = [chance.randbytes(chance.randint(1, 5)).hex() for _ in range(2000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    for number in range(files):
        path = folder / f"package{number // 500}/part{number // 25}/module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        count = chance.randint(20, 900)
        path.write_text(" ".join(chance.choices(words, cum_weights=weights, k=count)))


def sync():
    for link, round_trip in (("on a LAN", 0), ("40 ms away", 0.04)):
        with Rig(NODES) as rig:
            yield from _compare(rig, link, round_trip)
    with Rig(NODES) as rig:
        yield from _compare_data(rig)


def _compare_data(rig):
    """Random bytes, since images and packed shards do not compress."""
    shards = [f"data/shard{number}" for number in range(4)]
    (rig.project / "data").mkdir()
    for shard in shards:
        (rig.project / shard).write_bytes(os.urandom(DATA_MEGABYTES * 10**6 // len(shards)))
    rig.spec(data="data", workdir="by-ddplaunch")
    rig.launcher.limit_uplink(f"{UPLINK}mbit")
    ours, theirs = rig.time(DDPLAUNCH, "sync"), rig.time(*rsyncs(rig, "-a data"))
    for host, folder in itertools.product(rig.hosts, ("by-ddplaunch", "by-rsync")):
        assert filecmp.cmpfiles(rig.project, host.home / folder, shards, False)[0] == shards
    work = f"{DATA_MEGABYTES} MB of `data` to {NODES} nodes, {UPLINK} Mbit/s up (once)"
    yield faster(work, ours, "rsync", theirs, 4)


def _compare(rig, link, round_trip):
    code = rig.project / "code"
    write_code(code, FILES)
    edited = next(code.rglob("*.py")).relative_to(code)
    rig.spec(sync="code", workdir="by-ddplaunch")
    if round_trip:
        rig.launcher.delay(round_trip)
    rig.launcher.limit_uplink(f"{UPLINK}mbit")
    tools = {
        "by-ddplaunch": [DDPLAUNCH, "sync"],
        "by-rsync": rsyncs(rig, "-az --delete code/"),
    }

    def copy(folder, edit=False):
        if edit:
            with (code / edited).open("a") as file:
                print(time.time(), file=file)
        taken = rig.time(*tools[folder])
        for host in rig.hosts:
            assert (host.home / folder / edited).read_text() == (code / edited).read_text()
        return taken

    def compare(work, rounds, **keywords):
        ours, theirs = in_turn(*(partial(copy, x, **keywords) for x in tools), rounds=rounds)
        return faster(f"{work}, {link}", ours, "rsync", theirs, 2)

    yield compare(f"first copy of {FILES:,} files to {NODES} nodes, {UPLINK} Mbit/s up (once)", 1)
    yield compare("no change", 3)
    yield compare("one changed file", 3, edit=True)
