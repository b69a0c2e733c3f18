"""Many nodes, and distant ones.

One machine cannot hold 128 real torchruns, whose imports would also hide the launcher's own time.
So start-up here ends when every node has started a stand-in for torchrun.
"""

from functools import partial

from scripts.measure.launchers import DDPLAUNCH, pdsh
from scripts.measure.rig import Program, Rig
from scripts.measure.table import faster, in_turn, row, seconds

ROUND_TRIP = 0.1
STAND_IN = {
    "__init__.py": "",
    "version.py": "__version__ = '2.13.0'\n",
    "distributed/__init__.py": "",
    "distributed/run.py": (
        "import os, socket, sys, time\n"
        "flags = dict(word.split('=', 1) for word in sys.argv if '=' in word)\n"
        "if flags['--node_rank'] == '0':  # The others wait for its store.\n"
        "    port = int(flags['--rdzv_endpoint'].rpartition(':')[2])\n"
        "    store = socket.create_server(('', port), backlog=4096)\n"
        "with open(os.environ['MARK'], 'a') as file:\n"
        "    print(time.time(), file=file)\n"
        "time.sleep(3600)\n"
    ),
}


def execute():
    def hostnames(argv):
        program = Program(rig, argv).finish()
        assert {host.name for host in rig.hosts} <= set(program.output.split()), program.output
        return program.seconds

    with Rig(128) as rig:
        rig.spec()
        commands = [DDPLAUNCH, "exec", "--", "hostname"], pdsh(rig, "hostname")
        ours, theirs = in_turn(*(partial(hostnames, argv) for argv in commands))
    yield faster("`exec -- hostname` on 128 nodes", ours, "pdsh", theirs, 2)


def growth():
    for jump, sizes in ((False, (8, 32, 128)), (True, (8, 128))):
        with Rig(0, jump=jump) as rig:
            fewest = {}
            for nodes in sizes:
                rig.grow(nodes)
                _use_stand_in(rig)
                for name, measure in (("`check`", _check), ("start-up", _start_up)):
                    now = (nodes, *measure(rig))
                    work = f"{name} on {nodes} nodes{' through a jump host' * jump} (once)"
                    yield _growth_row(work, now, fewest.setdefault(name, now))


def _growth_row(work, now, fewest):
    _, taken, memory = now
    ours = f"{seconds(taken)}, {memory:.0f} MB"
    if now == fewest:
        return row(work, ours)
    more, longer, larger = (a / b for a, b in zip(now, fewest, strict=True))
    ratio = f"{longer:.1f}× the time, {larger:.1f}× the memory"
    met = max(longer, larger) <= more and memory < 300
    return row(work, ours, f"{fewest[0]} nodes", ratio, f"at most {more:g}×; under 300 MB", met)


def latency():
    with Rig(2) as rig:
        _use_stand_in(rig)
        trials = (lambda: _start_up(rig)[0], partial(rig.time, "ssh", "gpu1", "true"))
        near = in_turn(*trials)
        rig.launcher.delay(ROUND_TRIP)
        far = in_turn(*trials)
    ours, login = ((late - soon) / ROUND_TRIP for late, soon in zip(far, near, strict=True))
    yield row(
        "start-up on 2 nodes, 100 ms away",
        f"{ours:.1f} round trips ({seconds(far[0])})",
        f"`ssh HOST true`: {login:.1f} round trips ({seconds(far[1])})",
        f"{ours - login:+.1f}",
        "at most +10",
        ours - login <= 10,
    )


def _use_stand_in(rig):
    folder = rig.project / "stand-in"
    (folder / "torch/distributed").mkdir(parents=True, exist_ok=True)
    for name, text in STAND_IN.items():
        (folder / "torch" / name).write_text(text)
    env = {"PYTHONPATH": str(folder), "MARK": str(rig.project / "marks/torchrun")}
    rig.spec(run="job.py", env=env)


def _check(rig):
    program = Program(rig, [DDPLAUNCH, "check"]).finish()
    return program.seconds, program.megabytes


def _start_up(rig):
    with rig.running([DDPLAUNCH, "up"]) as program:
        taken = program.reach("torchrun", len(rig.hosts))
        return taken, program.weigh()
