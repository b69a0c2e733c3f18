"""Faults that a run recovers from, on hosts that share no files. `scripts/soak` runs them too."""

import re
import time
from pathlib import Path

from tests.support import summing_job
from tests.support.cluster import wait_until
from tests.support.stage import PATIENCE, Command, refuse, send

RECOVERIES = ("killed rank", "dead node", "dead head", "crashed supervisor", "kill in mid-save")
NODE_TIMEOUT = 4
AWAIT_SAFE = """
import sys, time
import ddplaunch

with ddplaunch.attach(ddplaunch.load_spec()) as run:
    while not (safe := run.status().checkpoint) or time.time() - safe.age < float(sys.argv[1]):
        time.sleep(0.1)
"""


class Training:
    """A job of two ranks, each of which prints `attempt A rank R pid P is at step S`."""

    def __init__(self, cluster, spares):
        self.cluster = cluster
        self.hosts = [cluster.host(f"gpu{number + 1}") for number in range(2 + spares)]

    def start(self, **keys):
        entries = [host.entry for host in self.hosts]
        usual = {"nodes": entries[:2], "spares": entries[2:], "node_timeout": NODE_TIMEOUT}
        self.cluster.spec(**usual | keys)
        self.up = Command(self.cluster, "up")

    @property
    def living(self):
        return [host for host in self.hosts if host.namespace.alive]

    def write(self, path, text):
        for host in self.living:
            host.write(path, text)

    def steps(self, attempt, rank):
        pattern = rf"attempt {attempt} rank {rank} pid \d+ is at step (\d+)\n"
        return [int(step) for step in re.findall(pattern, self.up.out)]

    def reach(self, attempt, step):
        def reached():
            ended = self.up.process.poll() is not None
            if all(max(self.steps(attempt, rank), default=-1) >= step for rank in (0, 1)):
                return True
            assert not ended, f"It ended first:\n{self.up.out[-2000:]}\n{self.up.err}"
            assert not self.steps(attempt + 1, 0), f"One restart too many:\n{self.up.err}"
            return False

        wait_until(reached, timeout=2 * PATIENCE, interval=0.05)

    def first_step(self, attempt):
        self.reach(attempt, 0)
        first, other = (self.steps(attempt, rank)[0] for rank in (0, 1))
        assert first == other, f"The ranks resumed at {first} and {other}:\n{self.up.err}"
        return first

    def await_safe(self, since=0):
        """Until a snapshot that was taken after that time counts."""
        result = self.cluster.python(AWAIT_SAFE, str(since), timeout=PATIENCE)
        assert result.returncode == 0, result.stderr

    def host_of(self, attempt, rank):
        name = re.search(rf"\[(\S+) {rank}\] attempt {attempt} ", self.up.out)[1]
        return next(host for host in self.hosts if host.name == name)

    def kill_rank(self, attempt, rank):
        pid = re.search(rf"attempt {attempt} rank {rank} pid (\d+) ", self.up.out)[1]
        self.host_of(attempt, rank).run(f"kill -9 {pid}")

    def power_off(self, host):
        host.power_off()
        refuse(self.cluster, host)

    def weights(self):
        """Once the run has succeeded, and both ranks agree."""
        assert self.up.process.wait(2 * PATIENCE) == 0, self.up.err
        found = re.findall(r"ends with weights (\w+)", self.up.out)
        assert len(found) == 2 and found[0] == found[1], self.up.out[-2000:]
        return found[0]


def recovery_trial(cluster, fault, layout, victim=1, delay=0.0, start="warm"):
    """The fault comes `delay` seconds after the first safe checkpoint. Raises AssertionError."""
    job = Training(cluster, spares=1)
    cluster.write("job.py", Path(summing_job.__file__).read_text())
    job.start(run=["job.py", layout], checkpoints="out/", restarts=2, start=start)
    job.reach(0, summing_job.SAVE_EVERY)
    job.await_safe()
    time.sleep(delay)  # It places the fault among the saves and copies.
    cause = _inject(job, fault, layout, victim)
    resumed_at = job.first_step(1)
    assert resumed_at > 0, job.up.err
    job.write("finish", "")
    assert job.weights() == str(summing_job.undisturbed(job.steps(1, 0)[-1] + 1)), job.up.err
    assert re.search(f"Attempt 1 failed: {cause}", job.up.err), job.up.err
    assert "Resuming from out/" in job.up.err, job.up.err
    wait_until(lambda: not cluster.leftovers(), timeout=PATIENCE)


def _inject(job, fault, layout, victim):
    """Returns a pattern for the cause that the run should give."""
    if fault in ("dead head", "dead node"):
        host = job.hosts[fault == "dead node"]
        job.power_off(host)
        return f".*{host.name},? was lost"
    if fault == "crashed supervisor":
        send(job.hosts[victim], "supervisor")
        return f"the supervisor on .*{job.hosts[victim].name}"
    if fault == "killed rank":
        job.kill_rank(0, victim)
    else:
        victim = victim if layout == "shards" else 0  # It must be one that saves.
        job.hosts[victim].write("tear", "")
    return f"rank {victim} on {job.hosts[victim].name} was ended by SIGKILL"
