"""Fails in the way that its argument names."""

import atexit
import os
import signal
import sys
import time


def recorded_exception():
    from torch.distributed.elastic.multiprocessing.errors import record

    record(lambda: 1 / 0)()


def exit_handler_changes_the_code():
    atexit.register(os._exit, 7)


def sigterm_to_the_parent():
    """The way for one rank to have all of them save and stop."""

    def save(*_):
        time.sleep(1)
        with open("last.pt", "w") as checkpoint:
            checkpoint.write("whole")
        sys.exit(0)

    signal.signal(signal.SIGTERM, save)
    time.sleep(1)  # torchrun has to be waiting for its workers.
    os.kill(os.getppid(), signal.SIGTERM)
    time.sleep(60)


print(sys.argv[1])
globals()[sys.argv[1]]()
