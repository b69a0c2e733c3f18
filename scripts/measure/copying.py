"""How soon a checkpoint is safe on nodes that share no files, and what that costs the job."""

import sys
import time
from functools import partial
from statistics import median

from scripts.measure.launchers import apart
from scripts.measure.rig import Program, Rig, megabytes
from scripts.measure.table import ROUNDS, faster, in_turn, row, seconds, under
from tests.support.stage import pids

RECEIVERS, LINK = 4, "1gbit"
SMALL, LARGE, MANY, EACH = 10**6, 2 * 10**9, 10_000, 4000
WINDOW, SAVE_SECONDS, SAVE_MEGABYTES = 6, 3, 20
WATCH = """
import time
import ddplaunch

with ddplaunch.attach(ddplaunch.load_spec()) as run:
    seen = set()
    while True:
        safe = run.status().checkpoint
        if (size := safe.bytes if safe else 0) not in seen:
            seen.add(size)
            with open(f"marks/safe-{size}", "a") as file:
                print(time.time(), file=file)
        time.sleep(0.1)
"""
RSYNCS = (
    'for node in {nodes}; do rsync -a -e "ssh -o StrictHostKeyChecking=accept-new" {name}'
    ' "$node:by-rsync/" & pids+=($!); done; for pid in "${{pids[@]}}"; do wait $pid || exit; done'
)


def copies():
    with Rig(1 + RECEIVERS) as rig:
        writer = rig.hosts[0]
        writer.write(".ssh/id_ed25519", rig.launcher.key.read_text(), 0o600)
        writer.run("mkdir out")
        rig.limit_links(LINK)
        with rig.running([*apart(rig, "idle"), "-d"]) as up:
            up.finish().reach("started", len(rig.hosts))
            yield from _compare(rig, writer)


def _copied_bytes(host):
    store = host.home / ".ddplaunch/checkpoints"
    packed = (path.read_bytes().partition(b"\n")[2] for path in store.glob("*/packs/*"))
    return sum(map(len, packed)) + sum(path.stat().st_size for path in store.glob("*/contents/*"))


def _compare(rig, writer):
    stored = 0

    def to_safety(name, size):
        """From the end of a save until `status` shows it, by when all the nodes have it."""
        nonlocal stored
        stored += size
        watch = Program(rig, [sys.executable, "-c", WATCH])
        watch.reach(f"safe-{stored - size}", len(watch.times(f"safe-{stored - size}")) + 1)
        saved = time.time()
        (writer.home / name).rename(writer.home / "out" / name)
        safe = watch.began + watch.reach(f"safe-{stored}")
        watch.process.kill()
        for host in rig.hosts:
            assert _copied_bytes(host) == stored
        return safe - saved

    def by_rsync(name):
        nodes = " ".join(host.name for host in rig.hosts[1:])
        taken = rig.time("ssh", writer.name, RSYNCS.format(nodes=nodes, name=name))
        for host in rig.hosts[1:]:
            host.run(f"rm -r by-rsync/{name}")  # The cluster's files are in memory.
        return taken

    def small(number):
        writer.run(f"head -c {SMALL} /dev/urandom >small{number}")
        return to_safety(f"small{number}", SMALL)

    def peak():
        supervisors = (pid for host in rig.hosts for pid in pids(host, "supervisor"))
        return max(megabytes(pid, "status", "VmHWM") for pid in supervisors)

    nodes = f"to {RECEIVERS} nodes over 1 Gbit/s links"
    yield under(f"a 1 MB checkpoint {nodes}", median(map(small, range(ROUNDS))), 5)
    before = peak()
    writer.run(f"head -c {LARGE} /dev/urandom >large")
    theirs, ours = by_rsync("large"), to_safety("large", LARGE)
    yield faster(f"a {LARGE / 1e9:g} GB checkpoint {nodes} (once)", ours, "rsync", theirs, 2)
    after = peak()
    yield row(
        "the largest supervisor's peak memory after it",
        f"{after:.0f} MB",
        f"after 1 MB: {before:.0f} MB",
        f"{after - before:+.0f} MB",
        "constant: at most +25 MB",
        after - before <= 25,
    )
    writer.run(f"mkdir many; head -c {MANY * EACH} /dev/urandom | split -a 4 -b {EACH} - many/")
    theirs, ours = by_rsync("many"), to_safety("many", MANY * EACH)
    yield faster(f"{MANY:,} files of 4 kB {nodes} (once)", ours, "rsync", theirs, 2)


def overhead():
    def step_time(checkpoints):
        job = "compute", str(WINDOW), str(SAVE_SECONDS), str(SAVE_MEGABYTES)
        with rig.running(apart(rig, *job, checkpoints=checkpoints)) as program:
            program.reach("done")
            steps = program.times("step")
        assert bool(_copied_bytes(rig.hosts[1])) == (checkpoints != "none")
        for host in rig.hosts:
            host.run("rm -rf out .ddplaunch")
        return (steps[-1] - steps[0]) / (len(steps) - 1)

    with Rig(2) as rig:
        ours, bare = in_turn(partial(step_time, "out/"), partial(step_time, "none"))
    yield row(
        f"a step of 2 ranks that each fill a core, with {SAVE_MEGABYTES} MB saved"
        f" every {SAVE_SECONDS} s",
        seconds(ours),
        f"`checkpoints: none`: {seconds(bare)}",
        f"{ours / bare - 1:+.1%}",
        "under +3%",
        ours < 1.03 * bare,
    )
