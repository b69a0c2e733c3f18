"""The catalogue of faults, and one trial of a fault at a moment. `scripts/soak` runs it too."""

import contextlib
import re
import signal
import time

from tests.support.cluster import wait_until
from tests.support.stage import (
    PATIENCE,
    Stage,
    block,
    is_whole,
    link_port,
    numbers,
    pids,
    send,
    unblock,
)

MOMENTS = ("starting", "running", "stopping")
NODE_TIMEOUT = 6
# What the rank does, and what the verdict then says of it.
RANK_FAULTS = {
    "exception": ("raise ValueError('no good')", "raised ValueError: no good"),
    "exit code": ("sys.exit(7)", "exited with code 7"),
    "SIGKILL": ("os.kill(os.getpid(), 9)", "was ended by SIGKILL"),
    "SIGSEGV": ("import ctypes; ctypes.string_at(0)", "was ended by SIGSEGV"),
    "SIGTERM ignored": ("raise ValueError('no good')", "raised ValueError: no good"),
}
LOSES_LINES = ("full disk", "state deleted")
HARMLESS = (
    *LOSES_LINES,
    "sshd restarted",
    "short partition",
    "node frozen",
    "supervisor frozen",
    "cluster frozen",
    "junk",
)
STATE = "~/.local/state"
FAULTS = (*RANK_FAULTS, "torchrun killed", "supervisor killed", "long partition", *HARMLESS)
JUNK = """
import os, socket, sys
for junk in (b"", b"GET / HTTP/1.1\\r\\n\\r\\n", os.urandom(52), os.urandom(1 << 20)):
    with socket.create_connection((sys.argv[1], int(sys.argv[2])), 5) as stranger:
        try:
            stranger.sendall(junk)
            stranger.shutdown(socket.SHUT_WR)
            assert stranger.recv(1) == b"", "the supervisor answered a stranger"
        except OSError:
            pass
"""


def trial(cluster, fault, moment, victim=1, gloo=False, procs=1):
    """Raises AssertionError for a wrong verdict, a lost line, a leftover or a hang."""
    lingering = moment == "stopping" or fault == "SIGTERM ignored"
    flags = ["--gloo"] * gloo + ["--linger"] * lingering
    grace = 1 if fault == "SIGTERM ignored" else 5 if fault == "long partition" else 30
    stage = Stage(
        cluster,
        2,
        *flags,
        procs=procs,
        node_timeout=NODE_TIMEOUT,
        stop_grace=grace,
    )
    host, rank = stage.hosts[victim], victim * procs
    if fault == "full disk":
        host.mount_ext4(STATE)
    if moment == "starting":
        if fault in RANK_FAULTS:
            stage.tell(rank, RANK_FAULTS[fault][0])
        up = stage.begin("up")
        wait_until(lambda: all(pids(h, "torchrun") for h in stage.hosts), timeout=PATIENCE)
    else:
        up = stage.up()
    if moment == "stopping":
        up.interrupt()
        up.shows("got SIGTERM", 2 * procs)
    if moment != "starting" or fault not in RANK_FAULTS:
        _inject(stage, fault, host, rank)
    if fault in HARMLESS and moment != "stopping":
        up.shows("ready: attempt 0", procs if fault in LOSES_LINES else 2 * procs)
        assert stage.is_working(rank)
    if fault in HARMLESS or (moment == "stopping" and fault != "SIGTERM ignored"):
        stage.finish()
    code = up.wait()
    wait_until(lambda: not any(pids(h, "guard") for h in stage.hosts), timeout=PATIENCE)
    _check_verdict(stage, up, code, fault, moment, victim)
    _check_lines(stage, up, fault, host)
    wait_until(lambda: not cluster.leftovers())


def _inject(stage, fault, host, rank):
    cluster = stage.cluster
    if fault in RANK_FAULTS:
        stage.tell(rank, RANK_FAULTS[fault][0])
    elif fault.endswith(" killed"):
        with contextlib.suppress(ProcessLookupError):
            send(host, fault.split()[0], signal.SIGKILL)
    elif fault == "sshd restarted":
        host.restart_sshd()
    elif fault.endswith("partition"):
        other = next(h for h in stage.hosts if h is not host)
        block(host, other)
        block(other, host)
        if fault == "short partition":
            time.sleep(NODE_TIMEOUT / 2)  # The length of the break is the fault itself.
            unblock(host, other)
    elif fault == "full disk":
        host.fill(STATE)
    elif fault == "state deleted":
        host.run(f"mv {STATE} ~/deleted && rm -r ~/deleted")
    elif fault == "supervisor frozen":
        send(host, "supervisor", signal.SIGSTOP)
    elif fault.endswith(" frozen"):
        frozen = stage.hosts if fault == "cluster frozen" else [host]
        for each in frozen:
            each.freeze()
        time.sleep(NODE_TIMEOUT * (1.5 if fault == "cluster frozen" else 0.5))
        for each in frozen:
            each.thaw()
    else:
        result = cluster.python(JUNK, host.address, str(link_port(host)))
        assert result.returncode == 0, result.stderr


def _check_verdict(stage, up, code, fault, moment, victim):
    verdict = stage.json("status")["verdict"]
    summary = verdict["failure"] and verdict["failure"]["summary"]
    name = stage.hosts[victim].entry.split("@")[-1]
    head_lost = fault == "supervisor killed" and victim == 0
    if moment == "stopping":
        expected = 130, "lost" if head_lost else "stopped", "supervisor" if head_lost else None
    elif fault in HARMLESS:
        expected = 0, "succeeded", None
    elif fault in RANK_FAULTS:
        expected = 1, "failed", f"rank {victim * stage.procs} on {name} {RANK_FAULTS[fault][1]}"
    elif fault == "long partition":
        expected = 1, "lost", "was lost: silent"
    else:
        expected = 1, "lost" if head_lost else "failed", fault.split()[0] + " on .*" + name
    assert (code, verdict["state"]) == expected[:2], up.err
    assert re.search(expected[2], summary) if expected[2] else summary is None, up.err
    assert f"Run {verdict['id']} " in up.err.split("Started")[-1], up.err
    assert "Traceback" not in re.sub(r"(?m)^  │.*", "", up.err), up.err


def _check_lines(stage, up, fault, host):
    shown = up.out
    dropped = {node["name"]: node["dropped_lines"] for node in stage.json("status")["nodes"]}
    for index, each in enumerate(stage.hosts):
        ranks = range(index * stage.procs, (index + 1) * stage.procs)
        if fault == "full disk" and each is host:
            missing = sum(stage.said(rank) + 1 - len(numbers(shown, rank)) for rank in ranks)
            assert missing <= list(dropped.values())[index], up.err
            assert not missing or "disk was full" in up.err, up.err
        elif fault == "state deleted" and each is host:
            whole = all(is_whole(shown, rank, stage.said(rank)) for rank in ranks)
            assert whole or "was deleted" in up.err, up.err
        else:
            for rank in ranks:
                assert is_whole(shown, rank, stage.said(rank)), (rank, numbers(shown, rank)[-5:])
