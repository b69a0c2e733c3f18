"""Ranks that replace themselves, fork, or end in an unusual way."""

import ctypes
import os
import subprocess
import sys
import threading
import time

from cues import wait_for

UPLOADER = """
import sys, time
sys.stdin.read()  # Until the rank has gone.
time.sleep(4)
open(sys.argv[1], "w").write("uploaded")
print("uploaded")
"""


def execs_with_no_variables():
    code = "import os; print(sorted(os.environ))"
    os.execve(sys.executable, [sys.executable, "-c", code], {})


def execs_its_own_command_line():
    """As psutil's `cmdline()` and `environ()` report them."""
    if "AGAIN" not in os.environ:
        with open("/proc/self/cmdline") as words, open("/proc/self/environ") as entries:
            argv = words.read().split("\0")[:-1]
            variables = dict(entry.split("=", 1) for entry in entries.read().split("\0")[:-1])
        os.execve(sys.executable, argv, {**variables, "AGAIN": "1"})


def waits_for_a_daemon():
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            time.sleep(1)
            open("daemon", "w").close()
        os._exit(0)
    os.wait()
    wait_for(lambda: os.path.exists("daemon"))
    try:
        os.wait()
    except ChildProcessError:
        print("no child is left")


def leaves_uploaders_behind():
    for name, is_detached in (("upload", False), ("detached upload", True)):
        argv = [sys.executable, "-c", UPLOADER, name]
        pipe, _ = os.pipe()
        subprocess.Popen(argv, stdin=pipe, start_new_session=is_detached)
    os._exit(0)


def works_on_in_a_thread():
    def save():
        threading.main_thread().join()
        time.sleep(2)
        with open("saved by a thread", "w") as file:
            file.write("whole")

    threading.Thread(target=save).start()


def ends_its_main_thread():
    """The kernel then shows the rank as a zombie."""

    def finish():
        time.sleep(2)
        print("finished")
        os._exit(0)

    threading.Thread(target=finish).start()
    ctypes.CDLL(None).pthread_exit(None)


def hides_from_proc():
    pr_set_dumpable, pr_set_name = 4, 15
    ctypes.CDLL(None).prctl(pr_set_name, b") Z 1 (\n\xff", 0, 0, 0)
    ctypes.CDLL(None).prctl(pr_set_dumpable, 0, 0, 0, 0)
    os.chdir("/")
    time.sleep(2)
