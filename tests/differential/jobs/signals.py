"""Ranks that send signals, and have uses of their own for them."""

import os
import signal
import subprocess
import time

from cues import wait_for


def ends_its_own_group():
    helper = subprocess.Popen(["sleep", "100"])
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(0, signal.SIGTERM)
    print(helper.wait())


def starts_a_session():
    try:
        os.setsid()
    except PermissionError:
        print("it leads one already")


def signals_its_parent():
    ignored = (signal.SIGWINCH, signal.SIGURG, signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ)
    for number in (0, *ignored, signal.SIGSTOP, signal.SIGCONT):
        os.kill(os.getppid(), number)
        time.sleep(0.1)


def watches_its_parent():
    """As a worker does that leaves when its launcher has died."""
    parent = os.getppid()
    time.sleep(2)
    print(os.getppid() == parent != 1)


def pauses_itself():
    wake = f"until grep -q stopped /proc/{os.getpid()}/status; do sleep 0.1; done; sleep 2"
    with subprocess.Popen(f"{wake}; kill -CONT {os.getpid()}", shell=True):
        signal.raise_signal(signal.SIGSTOP)


def reaps_by_sigchld():
    reaped = []
    signal.signal(signal.SIGCHLD, lambda *_: reaped.append(os.wait()[1]))
    os.posix_spawnp("false", ["false"], os.environ)
    wait_for(lambda: reaped)
    print(reaped)


def survives_its_own_interrupt():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        print("interrupted")


def counts_on_sigpipe_in_a_pipeline():
    subprocess.run(["bash", "-c", "yes | head -1; echo ${PIPESTATUS[@]}"])
