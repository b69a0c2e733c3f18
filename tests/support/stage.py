"""A puppet job on the test cluster, with the means to steer it and to read what it showed."""

import contextlib
import ctypes
import itertools
import json
import os
import re
import signal
from pathlib import Path

from tests.support.cluster import wait_until

PUPPET = Path(__file__).with_name("puppet.py").read_text()
PATIENCE = 60
RESET = "meta l4proto tcp reject with tcp reset"
SEIZE, INTERRUPT, DETACH, ANY_THREAD = 0x4206, 0x4207, 17, 0x40000000
_numbers = itertools.count()


class Command:
    """A ddplaunch command in the background."""

    def __init__(self, cluster, *args, **keywords):
        self._files = [cluster.home / f"{next(_numbers)}.{name}" for name in ("out", "err")]
        with self._files[0].open("w") as out, self._files[1].open("w") as err:
            self.process = cluster.start(*args, stdout=out, stderr=err, **keywords)

    @property
    def out(self):
        return self._files[0].read_text()

    @property
    def err(self):
        return self._files[1].read_text()

    def shows(self, text, times=1):
        def shown():
            ended = self.process.poll() is not None
            if (self.out + self.err).count(text) >= times:
                return True
            assert not ended, f"It ended without {text!r}:\n{self.out[-2000:]}\n{self.err}"
            return False

        wait_until(shown, timeout=PATIENCE)

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)

    def wait(self):
        return self.process.wait(PATIENCE)


class Stage:
    def __init__(self, cluster, hosts=2, *flags, options=None, **keys):
        self.cluster = cluster
        self.hosts = [cluster.host(f"gpu{n + 1}", **options or {}) for n in range(hosts)]
        self.procs = keys.get("procs", 1)
        cluster.write("puppet.py", PUPPET)
        self.keys = {"run": ["puppet.py", *flags], "checkpoints": "none", **keys}
        cluster.spec(**self.keys)

    def begin(self, *args, **keywords):
        return Command(self.cluster, *args, **keywords)

    def up(self, *args, ranks=None):
        """Returns once every rank is in its loop."""
        command = self.begin("up", *args)
        command.shows("ready: attempt 0", ranks or len(self.hosts) * self.procs)
        return command

    def detach(self, *args):
        result = self.cluster.ddplaunch("up", "-d", *args)
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()[-1]

    def tell(self, rank, code, host=None):
        (host or self.hosts[rank // self.procs]).write(f"do-{rank}", code + "\n")

    def finish(self, *hosts):
        for host in hosts or self.hosts:
            host.write("finish", "")

    def json(self, *args, **keywords):
        result = self.cluster.ddplaunch(*args, "--json", **keywords)
        assert result.stdout, result.stderr
        return json.loads(result.stdout.splitlines()[-1])

    def said(self, rank, host=None):
        ledger = (host or self.hosts[rank // self.procs]).path(f"/var/tmp/said-{rank}")
        return int(ledger.read_text() or -1) if ledger.exists() else -1

    def is_working(self, rank):
        before = self.said(rank)
        return wait_until(lambda: self.said(rank) > before + 2, timeout=PATIENCE)


def pids(host, what):
    """Of "agent", "guard", "supervisor", "torchrun" or "worker", as seen from outside the host."""

    def fits(process):
        try:
            name = Path(f"/proc/{process.pid}/comm").read_text().strip()
        except OSError:
            return False
        return {
            "agent": name.startswith("python") and process.command.endswith(" ddplaunch"),
            "guard": name == "ddplaunch-guard",
            "supervisor": name == "ddplaunch-super",
            "torchrun": name == "torchrun" or "-m torch.distributed" in process.command,
            "worker": " puppet.py" in process.command,
        }[what]

    return [process.pid for process in host.processes() if fits(process)]


def send(host, what, number=signal.SIGKILL):
    for pid in wait_until(lambda: pids(host, what), timeout=PATIENCE):
        os.kill(pid, number)


@contextlib.contextmanager
def held(host, what):
    """Stop it as a debugger does, so that SIGCONT does not wake it."""
    ptrace, (pid,) = ctypes.CDLL(None).ptrace, pids(host, what)
    threads = [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    threads = [
        tid for tid in threads if ptrace(SEIZE, tid, 0, 0) == 0 == ptrace(INTERRUPT, tid, 0, 0)
    ]
    assert pid in threads
    for tid in threads:
        os.waitpid(tid, ANY_THREAD)
    try:
        yield
    finally:
        for tid in reversed(threads):
            if ptrace(DETACH, tid, 0, 0):  # It has been killed, and we must reap it first.
                os.waitpid(tid, ANY_THREAD)


def block_port(host, port):
    chains = (
        f"chain {hook} {{ type filter hook {hook} priority 0; tcp {end} {port} drop; }};"
        for hook, end in (("input", "dport"), ("output", "sport"))
    )
    host.nft(f"table ip block {{ {' '.join(chains)} }}")


def link_port(host):
    """Where its supervisor listens for the others."""
    return int(re.findall(r":(\d+) .*ddplaunch-super", host.run("ss -Htlnp").stdout)[0])


def block(host, *others, action="drop"):
    """Every packet from `others`, also on connections that are open. `unblock` undoes it."""
    rules = "".join(f"ip saddr {other.address} {action};" for other in others)
    host.nft(f"table ip block {{ chain in {{ type filter hook input priority 0; {rules} }}; }}")


def refuse(cluster, dead):
    """Spare the launcher its time-outs on a host that is off."""
    rule = f"type filter hook output priority 0; ip daddr {dead.address} reject;"
    cluster.launcher.nft(f"table ip {dead.name} {{ chain out {{ {rule} }}; }}")


def unblock(*hosts):
    for host in hosts:
        host.nft("delete table ip block")


def numbers(text, rank):
    return [int(n) for n in re.findall(rf"^\[\S+ {rank}\] line (\d+)$", text, re.MULTILINE)]


def is_whole(text, rank, last):
    """Whether every line up to number `last` is there, once and in order."""
    found = numbers(text, rank)
    return found == list(range(len(found))) and len(found) > last
