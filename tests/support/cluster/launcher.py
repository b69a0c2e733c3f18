"""The user's own machine. It shares this one's files and process ids, but not its network."""

import contextlib
import subprocess
import sys
from pathlib import Path

from . import files
from .keys import write_key
from .namespace import BARE_ENV, SYSTEM_PATH, Namespace, run
from .network import Machine, Network

DELAY_LINE = Path(__file__).with_name("delay_line.py")


class Launcher(Machine):
    def __init__(self, switch, folder):
        self.home = folder / "home"
        self.project = self.home / "project"
        self.project.mkdir(parents=True)
        (self.home / ".ssh").mkdir(0o700)
        self.key = self.home / ".ssh/id_ed25519"
        self.public_key = write_key(self.key)
        self.known_hosts = self.home / ".ssh/known_hosts"
        self._names = folder / "hosts.d" / "hosts"
        self._names.parent.mkdir()
        self._started = []
        etc = {
            "passwd": files.passwd(self.home),  # ssh takes ~ from here, not from HOME.
            "hosts": files.LOOPBACK + "127.0.1.1 laptop\n",
            "resolv.conf": files.NO_DNS,
        }
        namespace = Namespace(
            *("mount", "uts"),
            mounts=[("sysfs", "/sys", "")],
            binds=files.write_etc(self._names.parent, etc),
            sysctls={"kernel.hostname": "laptop"},
            remove=folder,
        )
        super().__init__(switch, namespace)

    def learn_name(self, name, address):
        with self._names.open("a") as names:
            print(address, name, file=names)

    def learn_key(self, name, port, key):
        with self.known_hosts.open("a") as known:
            print(name if port == 22 else f"[{name}]:{port}", key, file=known)

    def _environment(self, added):
        return {
            **BARE_ENV,
            "PATH": f"{sys.prefix}/bin:{SYSTEM_PATH}",
            "HOME": str(self.home),
            "USER": "root",
            "SHELL": "/bin/bash",
            "PYTHONPATH": str(files.CHECKOUT),
            **(added or {}),
        }

    def _enter(self, argv, cwd):
        return self.namespace.enter("/usr/bin/env", "-C", cwd or self.project, *argv)

    def start(self, argv, *, env=None, cwd=None, **keywords):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        keywords = {**pipes, "text": True, "start_new_session": True, **keywords}
        if keywords["text"]:
            keywords.setdefault("errors", "replace")
        argv = self._enter(argv, cwd)
        self._started.append(subprocess.Popen(argv, env=self._environment(env), **keywords))
        return self._started[-1]

    def run(self, argv, *, input="", timeout=120, **keywords):
        process = self.start(argv, stdin=subprocess.PIPE, **keywords)
        try:
            output = process.communicate(input, timeout)
        except subprocess.TimeoutExpired:
            process.kill()
            stdout, stderr = process.communicate(timeout=5)
            raise AssertionError(f"{argv} ran for over {timeout} s:\n{stdout}\n{stderr}") from None
        return subprocess.CompletedProcess(argv, process.returncode, *output)

    def limit_uplink(self, rate):
        shape = f"tc qdisc replace dev eth0 root tbf rate {rate} burst 128k latency 200ms"
        run(self.namespace.enter(*shape.split()))

    def delay(self, round_trip):
        """From now on, add `round_trip` seconds between the launcher and everything else."""
        ((lan, port),) = self.ports.items()
        near = Network(self.switch)
        argv = [sys.executable, "-ISB", DELAY_LINE, round_trip / 2, "near", "far"]
        self.switch.start(argv).stdout.readline()
        self.switch.ip(
            f"link set dev near up master {near.bridge}",
            f"link set dev far up master {lan.bridge}",
            f"link set dev {port} master {near.bridge}",
        )
        self.ports = {near: port}

    def end_programs(self):
        for process in self._started:
            process.kill()
            with contextlib.suppress(BrokenPipeError), process:
                pass  # Closes its pipes, and reaps it.
        self._started.clear()
