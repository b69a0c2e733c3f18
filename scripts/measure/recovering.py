"""What the loss of a rank, a node or the head costs a job that resumes from its checkpoint."""

from itertools import pairwise
from statistics import median

from scripts.measure.launchers import apart, elastic
from scripts.measure.rig import Rig
from scripts.measure.table import faster, level, row, seconds
from tests.support.cluster import wait_until
from tests.support.stage import refuse

NODE_TIMEOUT = "auto"
LIMIT = 35
STEP_SECONDS, SAVE_EVERY = "0.1", "20"
# Each comes halfway between two saves. Elastic torchrun cannot lose the node that has its store.
STEPS, FAULTS = 100, ("30:1", "50:0", "70:node")
HEARTBEAT_TIMEOUT = 15  # Elastic torchrun's default. Both launchers get it.
GIVE_UP = 90  # Left alone, its ranks wait for a dead node until gloo's time-out of 30 minutes.


def power():
    with Rig(4) as rig:
        job = "train", str(10**6), STEP_SECONDS, SAVE_EVERY
        argv = apart(rig, *job, spares=2, restarts=3, node_timeout=NODE_TIMEOUT)
        with rig.running(argv) as program:
            program.reach("step", 2 * int(SAVE_EVERY))
            wait_until(lambda: "safe checkpoint" in rig.ddplaunch("status").stdout, 60)
            for lost, (name, host) in enumerate(
                (("a node", rig.hosts[1]), ("the head", rig.hosts[0])), 1
            ):
                off = program.elapsed
                host.power_off()
                refuse(rig, host)
                started = program.reach("started", 2 + 2 * lost) - off
                resumed = program.reach("resumed", 2 * lost) - off
                yield row(
                    f"{name} loses power, to ranks started again (once)",
                    seconds(started),
                    f"to training again: {seconds(resumed)}",
                    target=f"under {LIMIT} s",
                    met=started < LIMIT,
                )


def lost():
    job = "train", str(STEPS), STEP_SECONDS, SAVE_EVERY, *FAULTS
    keys = {"spares": 1, "restarts": 5, "node_timeout": HEARTBEAT_TIMEOUT}
    theirs = _time_lost(lambda rig: elastic(rig, *job, spares=1, restarts=5))
    work = f"time lost to two killed ranks and a node that is given up after {HEARTBEAT_TIMEOUT} s"
    peer = "elastic torchrun on a shared disk"
    ours = _time_lost(lambda rig: apart(rig, *job, **keys))
    yield level(f"{work} (once)", ours, peer, theirs, 0.5)
    forked = _time_lost(lambda rig: apart(rig, *job, **keys, start="warm"))
    yield level("the same with `start: warm`", forked, peer, theirs, 0.5)
    alone = _time_lost(lambda rig: elastic(rig, *job, spares=0, restarts=5), machines=2)
    peer = "the same peer with nobody to start a spare"
    yield faster("the same, cold", ours, peer, alone, 2, cut_off=alone >= GIVE_UP)


def _time_lost(launcher, machines=3):
    """From the first step to the last, beyond what the steps take when nothing fails."""
    with Rig(machines) as rig, rig.running(launcher(rig)) as program:
        program.reach("due", 2)
        host = next(host for host in rig.hosts[1:] if program.times(f"due-{host.name}"))
        host.power_off()
        refuse(rig, host)
        try:
            wait_until(lambda: program.times("done"), GIVE_UP + STEPS * float(STEP_SECONDS))
        except AssertionError:
            assert machines == 2, program.output
            return GIVE_UP
        steps = program.times("step")
        assert len(program.times("resumed")) >= 2 * len(FAULTS) - (machines == 2), program.output
    usual = median(later - earlier for earlier, later in pairwise(steps))
    return steps[-1] - steps[0] - usual * (STEPS - 1)
