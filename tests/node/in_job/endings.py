"""A job whose ranks each end in another way, once all of them are ready to."""

import atexit
import ctypes
import os
import resource
import signal
import sys
import threading
import time


def linger():
    threading.main_thread().join()
    print("the thread ends")


def handle():
    signal.signal(signal.SIGUSR1, lambda *_: sys.exit(9))
    signal.raise_signal(signal.SIGUSR1)


ENDINGS = {
    "returns": lambda: None,
    "exit(None)": lambda: sys.exit(None),
    "exit(3)": lambda: sys.exit(3),
    "exit(text)": lambda: sys.exit("enough"),
    "_exit(4)": lambda: os._exit(4),
    "raises": lambda: 1 / 0,
    "thread": lambda: threading.Thread(target=linger).start(),
    "handler": handle,
    "SIGINT": lambda: signal.raise_signal(signal.SIGINT),
    "SIGKILL": lambda: signal.raise_signal(signal.SIGKILL),
    "segfault": lambda: ctypes.string_at(0),
}

if __name__ == "__main__":
    name = list(ENDINGS)[int(os.environ["RANK"])]
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # Sent when another rank fails.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    atexit.register(print, "atexit ran")
    unflushed = open(1, "w", closefd=False)  # noqa: SIM115
    unflushed.write("the buffer was flushed\n")
    open(f"ready-{os.getppid()}-{name}", "w").close()
    while sum(f.startswith(f"ready-{os.getppid()}-") for f in os.listdir()) < len(ENDINGS):
        time.sleep(0.02)
    if name == "returns":  # It outlives the others, so that the test can read their exit codes.
        print("waiting")
        while not os.path.exists(f"leave-{os.environ['DDPLAUNCH_RUN']}"):
            time.sleep(0.02)
    ENDINGS[name]()
