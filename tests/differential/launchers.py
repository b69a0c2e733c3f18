"""Runs a case on a cluster of its own, under torchrun or ddplaunch, and gathers all that it did."""

import json
import re
import shlex
import stat
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.differential.disturbances import PATIENCE, disturb
from tests.support.cluster import Cluster, wait_until

JOBS = Path(__file__).with_name("jobs")
WORKDIR = "my job"
LOGS = "/var/tmp/torchrun"
STREAMS = ("stdout", "stderr")
NOT_THE_JOBS = re.compile(r"\.local/state/ddplaunch/|\.bash_history|.*__pycache__/")


class Outcome(NamedTuple):
    exit_code: int
    first_failure: tuple[int, int] | None  # The rank, and its exit code or minus its signal.
    output: dict[str, bytes]  # By "rank 0 stdout".
    files: dict[str, bytes]  # By "gpu1 my job/out.pt -rw-r--r--": all that is in the homes.
    survivors: list[str]  # Processes that never ended.
    report: str  # What the launcher itself said. It is not compared.


def under_torchrun(case):
    with Cluster() as cluster:
        _furnish(cluster, case)
        logins = [_type(cluster, host, _torchrun(cluster, case, host)) for host in cluster.hosts]
        disturb(cluster, case.disturbance, logins)
        code = max(login.wait(PATIENCE) for login in logins)
        survivors = _survivors(cluster)
        report = "".join(host.path(f"{LOGS}.log").read_text() for host in cluster.hosts)
        blamed = re.search(r"(?s)Root Cause.*? rank +: (\d+).*? exitcode +: (-?\d+)", report)
        output = {
            f"rank {index * case.procs + int(log.parent.name)} {log.stem}": log.read_bytes()
            for index, host in enumerate(cluster.hosts)
            for log in host.path(LOGS).glob("*/attempt_0/*/std*.log")
        }
        failure = blamed and (int(blamed[1]), int(blamed[2]))
        return Outcome(code, failure, output, _files(cluster), survivors, report)


def under_ddplaunch(case, start):
    with Cluster() as cluster:
        _furnish(cluster, case)
        keys = {"workdir": WORKDIR, "procs": case.procs, "env": case.env, **case.keys}
        cluster.spec(run=case.run, start=start, python=_torchruns_python(), **keys)
        with (cluster.home / "up.log").open("w") as log:
            up = cluster.start("up", stdout=subprocess.DEVNULL, stderr=log)
        disturb(cluster, case.disturbance, [up])
        code = up.wait(PATIENCE)
        survivors = _survivors(cluster)
        records = cluster.project / ".ddplaunch"
        output = {
            f"rank {rank} {stream}": log.read_bytes()
            for rank in range(case.nodes * case.procs)
            for stream in STREAMS
            for log in records.glob(f"*/logs/attempt0/rank{rank}.{stream}.log")
        }
        report = (cluster.home / "up.log").read_text()
        return Outcome(code, _first_failure(records), output, _files(cluster), survivors, report)


def _furnish(cluster, case):
    scripts = {path.name: path.read_text() for path in JOBS.iterdir() if path.is_file()}
    for number in range(case.nodes):
        host = cluster.host(f"gpu{number + 1}")
        host.write(".bashrc", host.path(".bashrc").read_text() + case.login + "\n")
        for name, text in {**scripts, **case.files}.items():
            host.write(f"{WORKDIR}/{name}", text, 0o755 if text.startswith("#!") else 0o644)
        host.run(case.prepare, root=True)


def _torchrun(cluster, case, host):
    """The command that a user would type, with each rank's output kept apart."""
    interface, head = ("eth0", cluster.hosts[0].address) if case.nodes > 1 else ("lo", "127.0.0.1")
    variables = {"GLOO_SOCKET_IFNAME": interface, **case.env}
    words = [
        *(f"{name}={value}" for name, value in variables.items()),
        "torchrun",
        f"--nnodes={case.nodes}",
        f"--node_rank={cluster.hosts.index(host)}",
        f"--nproc_per_node={case.procs}",
        f"--master_addr={head}",
        "--master_port=29501",
        f"--log_dir={LOGS}",
        "--redirects=3",
        *(["--no_python"] if case.run[0].endswith(".sh") else []),
        *case.run,
    ]
    return f"cd {shlex.quote(WORKDIR)}; exec env {shlex.join(words)} </dev/null &>{LOGS}.log"


def _torchruns_python():
    """A venv has its Python under several names, and a job can see which one was used."""
    return Path(sys.prefix, "bin/torchrun").read_text().splitlines()[0].removeprefix("#!")


def _type(cluster, host, command):
    """Log in on a terminal, and type the command."""
    argv = ["ssh", "-tt", "-F", "none", "-o", "BatchMode=yes", host.entry]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    login = cluster.launcher.start(argv, stdin=subprocess.PIPE, **quiet)
    print(command, file=login.stdin, flush=True)
    return login


def _survivors(cluster):
    """Wait for what outlives the launcher, since it may still write."""
    try:
        wait_until(lambda: not cluster.processes(), timeout=60, interval=0.1)
    except AssertionError:
        return [process.command for process in cluster.processes()]
    return []


def _first_failure(records):
    for path in records.glob("*/verdict.json"):
        failure = json.loads(path.read_text())["verdict"]["failure"]
        if failure and failure["culprit"]["kind"] == "rank":
            return failure["culprit"]["rank"], failure["culprit"]["code"]
    return None


def _files(cluster):
    found = {}
    for host in cluster.hosts:
        for path in host.home.rglob("*"):
            name, mode = path.relative_to(host.home).as_posix(), path.lstat().st_mode
            if stat.S_ISDIR(mode) or NOT_THE_JOBS.match(name) or name == ".ssh/authorized_keys":
                continue
            content = path.read_bytes() if stat.S_ISREG(mode) else b""
            found[f"{host.name} {name} {stat.filemode(mode)}"] = content
    return found
