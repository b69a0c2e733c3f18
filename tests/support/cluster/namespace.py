"""Anonymous namespaces that last as long as a pipe from this process, and what runs in them."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
BARE_ENV = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8"}
INIT = Path(__file__).with_name("init.py")
NSENTER = shutil.which("nsenter", path=SYSTEM_PATH)  # A test may give its program any PATH.


class Process(NamedTuple):
    pid: int
    command: str


def wait_until(condition, timeout=10.0, interval=0.02):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Still {value!r} after {timeout} s: {condition}")
        time.sleep(interval)
    return value


def run(argv, *, check=True, input="", env=BARE_ENV, timeout=60):
    done = subprocess.run(
        argv, input=input, env=env, timeout=timeout, capture_output=True, errors="replace"
    )
    if check and done.returncode:
        raise RuntimeError(f"{argv} exited with {done.returncode}: {input}\n{done.stderr}")
    return done


class Namespace:
    """A network namespace, and one of each of the other `kinds`, as `unshare` names them."""

    def __init__(self, *kinds, mounts=(), binds=(), read_only=(), sysctls=None, remove=None):
        self._flags = [f"--{kind}" for kind in ("net", *kinds)]
        fork = ["--fork", "--kill-child"] if "pid" in kinds else []
        self._holder = subprocess.Popen(
            ["unshare", *self._flags, *fork, sys.executable, "-ISB", INIT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=BARE_ENV,
            cwd="/",
            start_new_session=True,
        )
        orders = {
            "outside": os.readlink("/proc/self/ns/net"),
            "mounts": mounts,
            "binds": binds,
            "read_only": read_only,
            "sysctls": {"net.ipv6.conf.default.accept_dad": "0", **(sysctls or {})},
            "remove": remove,
        }
        print(json.dumps(orders, default=str), file=self._holder.stdin, flush=True)
        with self._holder.stdout as answer:
            pid = answer.readline()
        if not pid:
            self.close()
            raise RuntimeError("The namespaces could not be made; stderr says why.")
        self.pid = int(pid)
        self._identity = os.readlink(f"/proc/{self.pid}/ns/net")

    @property
    def alive(self):
        return not self._holder.stdin.closed

    def enter(self, *argv):
        """The command line that runs `argv` inside."""
        return [NSENTER, f"--target={self.pid}", *self._flags, *map(str, argv)]

    def ip(self, *commands):
        run(self.enter("ip", "-batch", "-"), input="\n".join(commands) + "\n")

    def nft(self, rules):
        run(self.enter("nft", "-f", "-"), input=rules + "\n")

    def processes(self, uid):
        found = []
        for pid in filter(str.isdigit, os.listdir("/proc")) if self.alive else ():
            try:
                if os.readlink(f"/proc/{pid}/ns/net") != self._identity or int(pid) == self.pid:
                    continue
                if f"\nUid:\t{uid}\t".encode() in Path(f"/proc/{pid}/status").read_bytes():
                    words = Path(f"/proc/{pid}/cmdline").read_text(errors="replace")
                    found.append(Process(int(pid), words.replace("\0", " ").strip()))
            except OSError:
                continue  # It has just ended.
        return found

    def release(self):
        """Start to close, without waiting."""
        self._holder.stdin.close()

    def close(self):
        self.release()
        self._holder.wait(30)
