"""`stacks --sample`: how often it is right, and what it costs."""

import json
import os
import random
import time
from pathlib import Path

from scripts.measure.launchers import DDPLAUNCH
from scripts.measure.rig import Rig
from scripts.measure.table import row
from tests.support.cluster import wait_until
from tests.support.cluster.files import CHECKOUT
from tests.support.stage import pids

TRIALS = 20


def sample():
    with Rig(2) as rig:
        rig.spec(run=[str(rig.project / "uneven_job.py")], procs=2)
        job = CHECKOUT / "tests/diagnosis/uneven_job.py"
        (rig.project / job.name).write_text(job.read_text())
        (rig.project / "trial").write_text("start -1")
        with rig.running([DDPLAUNCH, "up"]) as program:
            began, before = time.monotonic(), _cpu(rig)
            for work, is_slow in (("finds the rank that is 20% slower", 1), ("accuses none", 0)):
                right = sum(_trial(rig, program, seed, is_slow) for seed in range(TRIALS))
                work = f"`stacks --sample 10s` on 2 × 2 ranks {work}"
                yield row(work, f"{right} of {TRIALS}", target="19 of 20", met=right >= 19)
            share = (_cpu(rig) - before) / (time.monotonic() - began) / len(rig.hosts)
            share /= len(os.sched_getaffinity(0))
            work = "a supervisor's share of the cores meanwhile"
            yield row(work, f"{share:.2%}", target="under 2%", met=share < 0.02)


def _trial(rig, program, seed, is_slow):
    slow = random.Random(seed).randrange(4) if is_slow else -1
    (rig.project / "next").write_text(f"{seed} {slow}")
    (rig.project / "next").replace(rig.project / "trial")
    wait_until(lambda: program.output.count(f"trial {seed} {slow}\n") == 4, timeout=60)
    found = json.loads(rig.ddplaunch("stacks", "--sample", "10s", "--json").stdout)
    return found["slow_rank"] == (slow if is_slow else None)


def _cpu(rig):
    found = (
        pid for host in rig.hosts for pid in wait_until(lambda h=host: pids(h, "supervisor"), 60)
    )
    fields = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in found)
    return sum(int(ticks) for one in fields for ticks in one[11:13]) / os.sysconf("SC_CLK_TCK")
