"""A test cluster that suits the peers too, and a stopwatch for what runs on it."""

import os
import select
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.cluster import Cluster, wait_until
from tests.support.cluster.files import CHECKOUT, LOOPBACK
from tests.support.cluster.namespace import run

PEERS = CHECKOUT / ".venv-peers"
PATIENCE = 180


class Rig(Cluster):
    """Every machine knows every name, and sees the launcher's project folder at the same path."""

    def __init__(self, nodes, *, jump=False):
        super().__init__()
        self.project.chmod(0o777)
        for job in ("job.py", "saving_job.py"):
            shutil.copy(Path(__file__).with_name(job), self.project)
        (self.home / ".ssh/config").write_text("User ubuntu\n")
        self._behind = self.jump_host() if jump else None
        self.grow(nodes)

    def grow(self, nodes):
        binds = {str(folder): folder for folder in (self.project, PEERS)}
        for number in range(len(self.hosts), nodes):
            self.host(f"gpu{number + 1}", binds=binds, behind=self._behind)
        known = [self._behind] if self._behind else self.hosts
        names = [f"{self.launcher.address} laptop", *(f"{h.address} {h.name}" for h in known)]
        for machine in (self.launcher, *self.hosts):
            hosts = Path(f"/proc/{machine.namespace.pid}/root/etc/hosts")
            hosts.write_text(LOOPBACK + "\n".join(names) + "\n")

    def limit_links(self, rate):
        """Each node's, in both directions."""
        shape = f"root tbf rate {rate} burst 1m latency 20ms".split()
        for host in self.hosts:
            for end, device in ((host.namespace, "eth0"), (host.switch, host.ports[self.lan])):
                run(end.enter("tc", "qdisc", "replace", "dev", device, *shape))

    def spec(self, **keys):
        return super().spec(**{"workdir": str(self.project), **keys})

    @contextmanager
    def running(self, argv, **keywords):
        """Whatever the program leaves on the nodes is killed afterwards."""
        marks = self.project / "marks"
        shutil.rmtree(marks, ignore_errors=True)
        marks.mkdir()
        marks.chmod(0o777)
        program = Program(self, argv, **keywords)
        try:
            yield program
        finally:
            with suppress(ProcessLookupError):
                os.killpg(program.process.pid, signal.SIGKILL)
            wait_until(self._swept, PATIENCE)

    def _swept(self):
        left = self.processes()
        for process in left:
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        return not left

    def time(self, *argv, **keywords):
        return Program(self, argv, **keywords).finish().seconds


class Program:
    """One command on the launcher. Times are seconds since it began."""

    def __init__(self, rig, argv, **keywords):
        self._marks = rig.project / "marks"
        self._log = rig.home / "output"
        self.megabytes = 0.0  # The peak of its own resident memory.
        with self._log.open("w") as log:
            keywords = {"stdout": log, "stderr": subprocess.STDOUT, **keywords}
            self.began = time.time()
            self.process = rig.launcher.start(argv, **keywords)

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    @property
    def elapsed(self):
        return time.time() - self.began

    def reach(self, mark, count=1):
        """When the job wrote `mark` for the `count`th time."""
        while len(times := self.times(mark)) < count:
            self._expect(not self.process.poll(), f"did not reach `{mark}`")
            time.sleep(0.05)
        return sorted(times)[count - 1] - self.began

    def finish(self):
        end = os.pidfd_open(self.process.pid)
        while not select.select([end], [], [], 0.02)[0]:
            self.weigh()
            self._expect(True, "did not end")
        self.seconds = time.time() - self.began
        os.close(end)
        self._expect(self.process.wait() == 0, f"exited with {self.process.returncode}")
        return self

    def weigh(self):
        self.megabytes = megabytes(self.process.pid, "status", "VmHWM") or self.megabytes
        return self.megabytes

    def times(self, mark):
        with suppress(FileNotFoundError):
            return [float(line) for line in (self._marks / mark).read_text().split()]
        return []

    def _expect(self, healthy, complaint):
        if not healthy or time.time() > self.began + PATIENCE:
            raise RuntimeError(f"{self.process.args} {complaint}:\n{self.output[-3000:]}")


def megabytes(pid, file, field):
    """A size from a file of /proc/PID, or 0 for a process that has ended."""
    with suppress(OSError, IndexError):
        text = Path(f"/proc/{pid}/{file}").read_text()
        return int(text.split(f"\n{field}:")[1].split()[0]) * 1024 / 1e6
    return 0
