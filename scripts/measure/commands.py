"""Every other command, small and large, through the command line and through the Python API."""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from scripts.measure.launchers import DDPLAUNCH, ddplaunch, warm
from scripts.measure.rig import Program, Rig, megabytes
from scripts.measure.syncing import write_code
from scripts.measure.table import ROUNDS, in_turn, row, seconds, under

QUIET = 10  # Seconds over which a supervisor's CPU time is taken.
API = """
import statistics, sys, time
import ddplaunch as d

def attached(use):
    with d.attach(d.load_spec()) as run:
        use(run)

def started(run):
    with run:
        next(event for event in run.events() if isinstance(event, d.Running))

def once():
    began = time.monotonic()
    exec(sys.argv[1], globals())
    return time.monotonic() - began

for name in d.__all__:
    getattr(d, name)
print(statistics.median(once() for _ in range(int(sys.argv[2]))))
"""
CHECKS = """
import time
import ddplaunch

began = {}
def note(event):
    began.setdefault(getattr(event, "step", None), time.monotonic())

with ddplaunch.up(ddplaunch.load_spec(), listener=note) as run:
    run.stop(kill=True)
print(began["starting torchrun"] - began["checking"])
"""


def commands():
    with Rig(2) as rig:
        yield from _offline(rig)
        yield from _explain(rig)
        yield from _checks(rig)
        yield from _beside_a_job(rig)
        yield from _errands(rig, files=10, size=1)
        yield from _run(rig, procs=1, lines=10)
        yield from _run(rig, procs=4, lines=50_000)
        rig.grow(8)
        yield from _errands(rig, files=1000, size=20)


def _python(rig, code, *args):
    program = Program(rig, [sys.executable, "-c", code, *args], stderr=subprocess.DEVNULL)
    return json.loads(program.finish().output)


def both(rig, work, words, call, limit=None, rounds=ROUNDS):
    """The API's time is that of a program which has already imported ddplaunch."""
    (cli,) = in_turn(partial(rig.time, DDPLAUNCH, *words.split()), rounds=rounds)
    api = f"API: {seconds(_python(rig, API, call, rounds))}" if call else ""
    verdict = (f"under {limit:g} s", cli < limit) if limit else ()
    return row(work + " (once)" * (rounds == 1), seconds(cli), api, "", *verdict)


def _offline(rig):
    yield both(rig, "`--help`", "--help", None, 0.15)
    yield both(rig, "`schema`", "schema", "d.schema()")
    for nodes, limit in ((2, 0.35), (1000, None)):
        names = f"gpu[1-{nodes}]"
        yield both(rig, f"`init`, {nodes} nodes", f"init --force --command job.py {names}", None)
        rig.spec(nodes=names, run="job.py", procs=8)
        yield both(rig, f"`plan`, {nodes} nodes", "plan", "d.preview(d.load_spec())", limit)


def _explain(rig):
    log, call = rig.project / "job.log", "d.explain(open('job.log', 'rb'))"
    lines = "".join(
        f"[rank{n % 8}]: step {n} loss {1 / n:.6f} | gpu1:{n}:{n} [0] NCCL INFO Channel 00\n"
        for n in range(1, 10_000)
    )
    ending = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
    log.write_text(lines[:10_000] + ending)
    yield both(rig, "`explain`, 10 kB", "explain job.log", call)
    log.write_text(lines * (200_000_000 // len(lines)) + ending)
    size = log.stat().st_size / 1e6
    (taken,) = in_turn(partial(rig.time, DDPLAUNCH, "explain", log))
    speed, api = size / taken, f"API: {size / _python(rig, API, call, 1):.0f} MB/s"
    yield row(f"`explain`, {size:.0f} MB", f"{speed:.0f} MB/s", api, "", "100 MB/s", speed >= 100)
    log.unlink()


def _checks(rig):
    ddplaunch(rig, 4, "idle")
    (taken,) = in_turn(partial(_python, rig, CHECKS))
    yield under("what the checks add to `up`, 2 nodes", taken, 0.5)


def _beside_a_job(rig):
    with rig.running(ddplaunch(rig, 2, "tick"), stdout=subprocess.PIPE) as program:
        ticks = (line for line in program.process.stdout if "tick " in line)
        delays = [-float(next(ticks).split()[-1]) + time.time() for _ in range(4 * 40)]
        yield under("from a rank's `print` to the console, the worst of 160", max(delays), 0.2)
        program.reach("quiet", 4)
        program.process.kill()
        yield from _supervisor(rig.hosts[0])


def _supervisor(head):
    names = {p.pid: Path(f"/proc/{p.pid}/comm").read_text() for p in head.processes()}
    pids = [pid for pid, name in names.items() if name.startswith("ddplaunch-")]
    assert len(pids) >= 2, names

    def cpu():
        threads = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
        return sum(int(path.read_text().split()[0]) for path in threads) / 1e9

    before = cpu()
    time.sleep(QUIET)
    share = (cpu() - before) / QUIET
    work = "the head's supervisor and guard beside a quiet job"
    yield row(f"{work}: CPU", f"{share:.2%}", target="under 0.5% of a core", met=share < 0.005)
    private, resident = (
        [megabytes(pid, "smaps_rollup", field) for pid in pids] for field in ("Pss", "Rss")
    )
    beside = f"RSS: {' and '.join(f'{size:.0f}' for size in resident)} MB, partly shared"
    total = sum(private)
    yield row("their memory (PSS)", f"{total:.0f} MB", beside, "", "under 30 MB", total < 30)


def _errands(rig, files, size):
    nodes = f"{len(rig.hosts)} nodes"
    write_code(rig.project / "code", files)
    rig.write("work/last.pt", os.urandom(size * 10**6))
    rig.write("work/job.py", (rig.project / "job.py").read_text())
    rig.spec(run="job.py", sync="code", workdir="work")
    yield both(rig, f"`check`, {nodes}", "check", "d.check(d.load_spec())")
    call = "d.run_command(d.load_spec(), ['true'])"
    yield both(rig, f"`exec`, {nodes}", "exec -- true", call)
    rig.time(DDPLAUNCH, "sync")
    work = f"`sync`, {files} unchanged files, {nodes}"
    yield both(rig, work, "sync", "d.sync_code(d.load_spec())")
    for host in rig.hosts:  # `pull` first watches a file that was written a moment ago.
        host.run("touch -d '1 minute ago' work/last.pt")
    words = f"pull last.pt -o by-cli-{size}"
    call = f"d.pull_files(d.load_spec(), ['last.pt'], 'by-api-{size}')"
    yield both(rig, f"`pull`, {size} MB from each of {nodes}", words, call, rounds=1)


def _run(rig, procs, lines):
    ranks = f"{2 * procs} ranks"
    with rig.running([*warm(rig, procs, "chatter", str(lines), "stay"), "-d"]) as program:
        program.finish().reach("quiet", 2 * procs)
        yield both(rig, f"`status`, {ranks}", "status", "attached(d.Run.status)")
        yield both(rig, f"`top`, {ranks}", "top", "attached(d.Run.sample)")
        yield both(rig, f"`stacks`, {ranks}", "stacks", "attached(d.Run.stacks)", 2)
        call = "attached(lambda run: list(run.events(follow=False)))"
        yield both(rig, f"`logs`, {2 * procs * lines:,} lines", "logs", call)
        yield both(rig, "`runs`", "runs", "d.list_runs(d.load_spec())")
        down, rerun = rig.time(DDPLAUNCH, "down"), rig.time(DDPLAUNCH, "rerun", "-d")
        program.reach("quiet", 4 * procs)
        api = _python(rig, API, "attached(d.Run.stop)", 1)
        yield row(f"`down`, {ranks} (once)", seconds(down), f"API: {seconds(api)}")
        api = _python(rig, API, "started(d.rerun(d.load_spec()))", 1)
        yield row(f"`rerun -d`, warm, {ranks} (once)", seconds(rerun), f"API: {seconds(api)}")
