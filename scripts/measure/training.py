"""Real torch jobs on two nodes: how soon they start, stop, restart and get their lines home."""

import re
import time
from functools import partial

from scripts.measure.launchers import (
    OTHERS,
    TORCHRUN,
    ddplaunch,
    script,
    script_by_hand,
    torchrun,
    warm,
)
from scripts.measure.rig import Rig
from scripts.measure.table import faster, in_turn, level, row, under

CUT_OFF = 20  # Ten times what ddplaunch may take.
WHOLE_LINE = re.compile(r"(?m)^(?:(?!rank \d step).)*rank (\d) step (\d+) loss [^e]*ens/s \d+ end$")


def start():
    def first_all_reduce(launcher):
        with rig.running(launcher(rig, 4, "idle")) as program:
            reduced = program.reach("reduced", 8)
            assert "Starting cold" not in program.output, program.output
            return reduced

    with Rig(2) as rig:
        launchers = (ddplaunch, warm, torchrun, script, script_by_hand, *OTHERS.values())
        times = in_turn(*(partial(first_all_reduce, launcher) for launcher in launchers))
    cold, forked, by_hand, launched, under_pdsh, *others = times
    work = "`up` to the first all-reduce, 2 × 4 workers"
    yield level(work, cold, TORCHRUN, by_hand, 1.1)
    for name, theirs in zip(OTHERS, others, strict=True):
        yield faster("the same", cold, name, theirs, 1)
    yield faster("the same with `start: warm`", forked, TORCHRUN, by_hand, 3)
    yield level("the same with `launch`", launched, "that script under pdsh", under_pdsh, 1.1)


def failure():
    def to_no_process(launcher):
        with rig.running(launcher(rig, 2, "fail")) as program:
            raised = program.began + program.reach("raised")
            while rig.processes() and time.time() < raised + CUT_OFF:
                time.sleep(0.05)
            return min(time.time() - raised, CUT_OFF)

    with Rig(2) as rig:
        (ours,) = in_turn(partial(to_no_process, ddplaunch))
        yield under("a rank raises while the others compute, to no process (2 × 2)", ours, 2)
        for name, launcher in {TORCHRUN: torchrun, **OTHERS}.items():
            theirs = to_no_process(launcher)
            yield faster("the same (the peer once)", ours, name, theirs, 10, theirs == CUT_OFF)


def restart():
    def to_training_again(launcher, procs):
        with rig.running(launcher(rig, procs, "recover", restarts=3)) as program:
            return program.reach("recovered", 2 * procs) - program.reach("raised")

    peer = "torchrun --max_restarts"
    with Rig(2) as rig:
        for procs in (1, 4):
            ways = (partial(to_training_again, x, procs) for x in (ddplaunch, warm, torchrun))
            cold, forked, theirs = in_turn(*ways)
            yield faster(f"a rank raises, to training again (2 × {procs})", cold, peer, theirs, 1.5)
            yield faster("the same with `start: warm`", forked, peer, theirs, 2)


def logs():
    whole, memory = {ddplaunch: [], torchrun: []}, {}

    def print_lines(launcher, lines=400_000):
        with rig.running(launcher(rig, 2, "chatter", str(lines // 4))) as program:
            program.finish()
            if lines == 400_000:
                whole[launcher].append(len(set(WHOLE_LINE.findall(program.output))) / lines)
            memory[launcher, lines] = program.megabytes
            return program.seconds - program.reach("reduced")

    with Rig(2) as rig:
        ours, theirs = in_turn(partial(print_lines, ddplaunch), partial(print_lines, torchrun))
        work = "400,000 lines from 4 ranks, from the first all-reduce to exit"
        yield level(work, ours, TORCHRUN, theirs, 1.1)
        ours, theirs = min(whole[ddplaunch]), min(whole[torchrun])
        work = "those that arrive whole, in the worst run"
        yield row(work, f"{ours:.2%}", f"{TORCHRUN}: {theirs:.2%}", "", "all", ours == 1)
        print_lines(ddplaunch, 4_000_000)
    few, many = memory[ddplaunch, 400_000], memory[ddplaunch, 4_000_000]
    yield row(
        "the launcher's memory at 4,000,000 lines (once)",
        f"{many:.0f} MB",
        f"at 400,000: {few:.0f} MB",
        f"{many / few:.2f}×",
        "flat: at most 1.25×",
        many <= 1.25 * few,
    )
