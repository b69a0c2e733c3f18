"""`top` on real hosts, with an nvidia-smi that follows the documented format."""

import fcntl
import json
import os
import pty
import select
import struct
import termios
from contextlib import contextmanager

import pyte

from tests.end_to_end.hardware import ON_CPU, answer_with, give_gpus
from tests.support.cluster import wait_until

JOB = "import os, time\nwhile not os.path.exists('done'): time.sleep(0.1)"


@contextmanager
def terminal(cluster, *args, env=None):
    """Yields the command, a wait for text on its 80 by 24 screen, the screen, and the keyboard."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    screen = pyte.Screen(80, 24)
    stream = pyte.ByteStream(screen)
    ends = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    process = cluster.start(*args, env={"TERM": "xterm", **(env or {})}, **ends)

    def shows(text):
        def drawn():
            while select.select([ours], [], [], 0.05)[0]:
                stream.feed(os.read(ours, 1 << 16))
            return text in " ".join(" ".join(screen.display).split())

        try:
            wait_until(drawn, timeout=40)
        except AssertionError:
            raise AssertionError("\n".join([f"No {text!r} in:", *screen.display])) from None

    try:
        yield process, shows, screen, ours
    finally:
        os.close(ours)
        os.close(theirs)


def colours(screen):
    return {cell.fg for row in screen.buffer.values() for cell in row.values()} - {"default"}


def set_health(host, reasons, ecc_errors):
    health = {
        "clocks_throttle_reasons.active": f"0x{reasons:016X}",
        "enforced.power.limit": "400.00",
        "ecc.errors.corrected.volatile.total": ecc_errors,
        "ecc.errors.uncorrected.volatile.total": 0,
    }
    answer_with(host, [gpu | health for gpu in json.loads(host.path("gpus.json").read_text())])


def test_top_through_the_life_of_a_run(cluster):
    a, b = cluster.host("a"), cluster.host("b")
    give_gpus(a, [0, 0, 0])
    give_gpus(b, [0, 0])
    cluster.write("train.py", JOB)
    cluster.spec(run="train.py", nodes=[{"host": a.entry, "gpus": [1, 2]}, b.entry])
    assert cluster.ddplaunch("up", "-d", *ON_CPU).returncode == 0
    give_gpus(a, [0, 97, 99])
    give_gpus(b, ["[N/A]", 0])
    set_health(a, reasons=0x04, ecc_errors=5)

    sample = json.loads(cluster.ddplaunch("top", "--json").stdout)
    assert sample["state"] == "running"
    gpus = [gpu for node in sample["nodes"] for gpu in node["gpus"]]
    assert [(gpu["index"], gpu["utilisation"], gpu["idle"]) for gpu in gpus] == [
        (1, 97, False),
        (2, 99, False),
        (0, None, False),
        (1, 0, True),
    ]
    assert (gpus[0]["memory_used"], gpus[0]["temperature"]) == (30 << 30, 64)
    assert (gpus[0]["throttled"], gpus[0]["ecc_corrected"]) == (None, 5)
    assert [rank["rank"] for rank in sample["nodes"][1]["ranks"]] == [2, 3]
    assert sample["nodes"][0]["memory_total"] == os.sysconf("SC_PHYS_PAGES") * os.sysconf(
        "SC_PAGE_SIZE"
    )

    piped = cluster.ddplaunch("top")
    assert "\x1b" not in piped.stdout
    assert piped.stdout.splitlines()[-1].split()[-5:] == ["1", "0%", "0.0/40", "31", "idle"]

    with terminal(cluster, "top", env={"NO_COLOR": "1"}) as (process, shows, screen, keyboard):
        shows("0% 0.0/40 31 idle")
        assert not colours(screen)
        os.write(keyboard, b"q")
        assert process.wait(10) == 0
        assert termios.tcgetattr(keyboard)[3] & termios.ECHO

    with terminal(cluster, "top") as (process, shows, screen, _):
        shows("1 97% 30.0/40 64")
        assert colours(screen)
        set_health(a, reasons=0x20, ecc_errors=5)
        shows("1 97% 30.0/40 64 hot")
        set_health(a, reasons=0x04, ecc_errors=7)
        shows("a: GPU 1 has had 2 ECC errors since top began.")
        logins = a.sshd_log().count("Accepted")
        b.cut()
        shows("b unreachable")
        give_gpus(a, [0, 55, 99])
        shows("1 55% 30.0/40 64")
        b.mend()
        shows("b 3 running")
        answer_with(a, "NVIDIA-SMI has failed because it couldn't communicate with the driver.")
        shows("a: nvidia-smi failed: NVIDIA-SMI has failed")
        shows("a 1 running")
        assert a.sshd_log().count("Accepted") == logins
        cluster.write("done", "")
        shows("succeeded after")
        assert process.wait(10) == 0
