"""The job's output on its way to the screen and the record."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import types
from pathlib import Path

import pytest

from tests.support.cluster import wait_until
from tests.support.stage import PATIENCE, Stage
from tests.support.window import Window

FLOOD = """
import os, sys
rank = os.environ["RANK"]
for n in range(20000):
    print("out", rank, n, "x" * (n % 200))
    if n % 10 == 0:
        print("err", rank, n, file=sys.stderr)
os.write(1, b"caf\\xc3\\xa9 \\xff [red]text[/red] \\x1b]0;title\\x07\\x1b[2Jsafe\\r\\nno newline")
"""


def peak_memory(process):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) << 10
    )


def test_every_line_of_a_flood_arrives_whole_once_and_in_order(cluster):
    cluster.host("gpu1"), cluster.host("gpu2")
    cluster.write("flood.py", FLOOD)
    cluster.spec(run="flood.py", procs=2)
    result = cluster.ddplaunch("up")
    for rank in range(4):
        label = f"[gpu{rank // 2 + 1} {rank}] "
        lines = [
            line[len(label) :] for line in result.stdout.splitlines() if line.startswith(label)
        ]
        assert [line for line in lines if not line.startswith("err")] == [
            *(f"out {rank} {n} {'x' * (n % 200)}" for n in range(20000)),
            "café \ufffd [red]text[/red] safe",
            "no newline",
        ]
        assert [line for line in lines if line.startswith("err")] == [
            f"err {rank} {n}" for n in range(0, 20000, 10)
        ]
    (log,) = cluster.project.glob(".ddplaunch/*/logs/attempt0/rank3.stdout.log")
    assert log.read_bytes().endswith(
        b"\xff [red]text[/red] \x1b]0;title\x07\x1b[2Jsafe\r\nno newline"
    )
    assert sorted(cluster.ddplaunch("logs").stdout.splitlines()) == sorted(
        result.stdout.splitlines()
    )
    as_json = cluster.ddplaunch("logs", "--json", "--node", "gpu2", "--rank", "2").stdout
    objects = [json.loads(line) for line in as_json.splitlines()]
    assert (len(objects), {(o["node"], o["rank"]) for o in objects}) == (22002, {("gpu2", 2)})


def test_a_huge_line_and_a_stalled_reader_harm_neither_the_job_nor_our_memory(cluster):
    stage = Stage(cluster, 1)
    stage.tell(
        0, "print('x' * 100_000_000); print('y' * 99 + '\\n' * 1 + ('z' * 99 + '\\n') * 500_000)"
    )
    up = cluster.start("up", text=False)
    wait_until(lambda: stage.said(0) > 5, timeout=PATIENCE)  # While we have read nothing.
    assert up.stdout.readline() == b"[gpu1 0] " + b"x" * 100_000_000 + b"\n"
    for line in up.stdout:
        if line.endswith(b"line 5\n"):
            break
    assert peak_memory(up) < 150e6
    stage.finish()
    up.communicate(timeout=PATIENCE)
    assert up.returncode == 0


def test_head_ends_the_output_but_not_the_job(cluster):
    stage = Stage(cluster, 1)
    up = cluster.start("up")
    assert "ready" in up.stdout.readline()
    up.stdout.close()
    assert stage.is_working(0)
    logs = cluster.start("logs", "-f")
    logs.stdout.close()
    assert (logs.wait(PATIENCE), logs.stderr.read().count("Traceback")) == (0, 0)
    stage.finish()
    assert (up.wait(PATIENCE), "succeeded" in up.stderr.read()) == (0, True)
    (log,) = cluster.project.glob(".ddplaunch/*/logs/attempt0/rank0.stdout.log")
    assert log.read_text().endswith(f"line {stage.said(0)}\n")


BARS = """
import os, time
from tqdm import tqdm
for n in tqdm(range(3), desc="epoch", mininterval=0):
    while not os.path.exists(f"step{n}"):
        time.sleep(0.02)
print("done")
"""


def test_a_progress_bar_updates_in_place_on_a_terminal(cluster):
    host = cluster.host("gpu1")
    host.write("bars.py", BARS)
    cluster.spec(run="bars.py", procs=2)
    with contextlib.closing(Window(cluster, "up", env={"NO_COLOR": "1"})) as window:
        for step in range(3):
            wait_until(lambda step=step: len(window.rows(f" {step}/3")) == 2, timeout=PATIENCE)
            assert len(window.rows("epoch")) == 2
            host.write(f"step{step}", "")
        wait_until(lambda: window.rows("succeeded"), timeout=PATIENCE)
        assert sorted(row[:20] for row in window.rows("epoch")) == [
            f"[gpu1 {r}] epoch: 100%"[:20] for r in (0, 1)
        ]
        assert not re.search(rb"\x1b\[[0-9;]*m", window.raw)
        assert window.process.wait(PATIENCE) == 0


def test_ctrl_c_in_an_old_run_asks_first(cluster):
    stage = Stage(cluster, 1)
    code = "from ddplaunch.cli import following, main; following.ASK_AFTER = 0; main()"
    launcher = types.SimpleNamespace(
        start=lambda *args, **k: cluster.launcher.start([sys.executable, "-c", code, *args], **k)
    )
    with contextlib.closing(Window(launcher, "up")) as window:
        wait_until(lambda: window.rows("line "), timeout=PATIENCE)
        window.process.send_signal(signal.SIGINT)
        wait_until(lambda: window.rows("[d]etach"))
        os.write(window.master, b"d\n")
        wait_until(lambda: window.rows("The job goes on"))
        assert window.process.wait(PATIENCE) == 130
    assert stage.is_working(0)
    assert cluster.ddplaunch("down").returncode == 0


RICH = """
import os, time
from rich.progress import Progress
with Progress() as progress:
    task = progress.add_task("epoch", total=1000)
    while not os.path.exists("stuck"):
        progress.advance(task)
        time.sleep(0.02)
    time.sleep(600)
"""


def test_a_rich_bar_shows_and_counts_as_output_only_while_it_advances(cluster):
    host = cluster.host("gpu1")
    host.write("bars.py", RICH)
    cluster.spec(run="bars.py", hang_timeout="3s")
    with contextlib.closing(Window(cluster, "up")) as window:
        wait_until(lambda: re.search(r"[2-9]\d%", "".join(window.rows("epoch"))), timeout=PATIENCE)
        assert len(window.rows("epoch")) == 1 and window.process.poll() is None
        host.write("stuck", "")
        window.shows("no rank printed anything")
        assert window.process.wait(PATIENCE) == 1
    (saved,) = cluster.project.glob(".ddplaunch/*/logs/attempt0/rank0.stderr.log")
    assert b"epoch" in saved.read_bytes() and b"\x1b" not in saved.read_bytes()


def test_a_harmless_warning_is_only_saved_and_a_traceback_is_shown_once(cluster):
    warning = (
        "[W104 1 socket.cpp:207] [c10d] The hostname of the client socket cannot be retrieved."
    )
    code = f"import sys; print('{warning} err=-3', file=sys.stderr)\n1 / 0"
    cluster.host("gpu1").write("job.py", code)
    cluster.spec(run="job.py")
    together = cluster.ddplaunch("up", stderr=subprocess.STDOUT).stdout
    assert together.count("Traceback") == 1 and "raised ZeroDivisionError" in together
    apart = cluster.ddplaunch("up")
    assert "Traceback" in apart.stderr
    assert "hostname" not in together + apart.stdout + apart.stderr
    saved = next(cluster.project.glob(".ddplaunch/*/logs/attempt0/rank0.stderr.log"))
    assert warning in saved.read_text()


BACKLOG = """
import os, sys, time, tqdm
if os.environ["RANK"] == "1":
    print("early 1\\nearly 2\\nearly 3")
    sys.exit()
sys.stdout.write("".join(f"line {n}\\n" for n in range(int(sys.argv[1]))))
time.sleep(0.2)
for _ in tqdm.trange(3, mininterval=0):
    time.sleep(0.05)
"""


@pytest.mark.parametrize("lines", [10, 1_000_000])
def test_tail_shows_that_many_lines_and_leaves_a_long_backlog_on_the_node(cluster, lines):
    cluster.host("gpu1").write("job.py", BACKLOG)
    cluster.spec(run=["job.py", lines], procs=2)
    assert cluster.ddplaunch("up", "-d").returncode == 0
    wait_until(lambda: not cluster.processes(), timeout=PATIENCE)
    tail = cluster.ddplaunch("logs", "--tail", "2")
    shown = sorted(tail.stdout.splitlines())
    assert "3/3" in shown[0]
    assert shown[1:] == [f"[gpu1 0] line {lines - 1}", "[gpu1 1] early 2", "[gpu1 1] early 3"]
    assert sum(path.stat().st_size for path in cluster.project.rglob("*.log")) < 1 << 20
    assert ("not saved here" in tail.stderr) == (lines > 10)
    assert cluster.ddplaunch("logs").stdout.count("] line ") == lines
