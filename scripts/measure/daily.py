"""The commands of a working day, small and large, through the command line and the API."""

import sys
import time
from itertools import pairwise

from scripts.measure.commands import API, both
from scripts.measure.launchers import DDPLAUNCH
from scripts.measure.rig import Rig
from scripts.measure.syncing import write_code
from scripts.measure.table import row, seconds, under
from tests.support.cluster import wait_until

# Shell, so that the times are ddplaunch's and torchrun's alone.
WAITS = "until [ -e ~/go ]; do sleep 0.02; done; date +%s.%N >> ~/ended"
ECHO = """
with d.open_shell(d.load_spec()) as shell:
    shell.type(b"exit\\n")
    list(shell)
"""


def daily():
    with Rig(2) as rig:
        yield from _queue(rig, files=10, runs=3)
        yield from _queue(rig, files=2000, runs=12)
        yield both(rig, "`ssh`, to a shell and back", "ssh", ECHO)
        yield from _debug(rig)
        for lines in (100, 10_000_000):
            yield from _tail(rig, lines)
        for megabytes in (1, 500):
            yield from _results(rig, megabytes)


def _queue(rig, files, runs):
    head = rig.hosts[0]
    write_code(rig.project / f"code{files}", files)
    keys = {"sync": f"code{files}", "workdir": f"work{files}"}
    rig.spec(run=["sh", "-c", WAITS], setup="date +%s.%N >> ~/turns", **keys)
    for _ in range(runs - 2):
        rig.time(DDPLAUNCH, "up", "-d", "--queue")
    call = "d.up(d.load_spec(), d.Options(queue=True)).close()"
    work = f"`up -d --queue`, {files} files, behind {runs - 2}"
    yield both(rig, work, "up -d --queue", call, rounds=1)
    yield both(rig, f"`status --all`, {runs} runs", "status --all", "d.all_runs(d.load_spec())")
    rig.write("go", "")
    wait_until(lambda: not rig.processes(), timeout=300, interval=0.5)
    times = zip(*(head.path(name).read_text().split() for name in ("turns", "ended")), strict=True)
    gaps = [float(turn) - float(ended) for (_, ended), (turn, _) in pairwise(times)]
    yield under(
        f"from a run's end to the next one's `setup`, the worst of {runs - 1}", max(gaps), 3
    )
    for host in rig.hosts:
        host.run("rm go turns ended")


def _debug(rig):
    (rig.project / "stops.py").write_text("breakpoint()\n")
    rig.spec(run="stops.py")
    rig.time(DDPLAUNCH, "up", "-d")
    wait_until(lambda: "breakpoint" in rig.ddplaunch("status").stdout, timeout=60)
    call = "attached(lambda run: run.debug(len, lambda: None))"
    yield both(rig, "`debug`, to the prompt and back", "debug", call)
    rig.time(DDPLAUNCH, "down")


def _tail(rig, lines):
    rig.spec(run=["sh", "-c", f"yes step 1234 loss 0.123456 lr 0.0003 | head -n {lines // 2}"])
    rig.time(DDPLAUNCH, "up", "-d")
    wait_until(lambda: not rig.processes(), timeout=300, interval=0.5)
    call = "attached(lambda run: list(run.events(follow=False, tail=2)))"
    yield both(rig, f"`logs --tail 2`, {lines:,} lines not yet fetched", "logs --tail 2", call)


def _results(rig, megabytes):
    def after_the_job(*argv):
        rig.time(*argv)
        return time.time() - (rig.hosts[0].path("ended")).stat().st_mtime

    save = f"head -c {megabytes * 500_000} /dev/urandom > out.$RANK; touch ended"
    rig.spec(run=["sh", "-c", save], workdir="~", results="out.*")
    cli = after_the_job(DDPLAUNCH, "up")
    api = after_the_job(sys.executable, "-c", API, "d.up(d.load_spec()).wait()", 1)
    work = f"from the job's end to {megabytes} MB of `results` at home (once)"
    yield row(work, seconds(cli), f"API: {seconds(api)}")
