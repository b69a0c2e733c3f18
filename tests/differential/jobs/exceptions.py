"""Ranks that show an exception and succeed all the same."""

import atexit
import code
import ctypes
import json
import os
import subprocess
import sys
import threading
import time

LINGER = 2  # Time in which a launcher that took the exception for an exit would stop the rank.


def _carry_on():
    time.sleep(LINGER)
    print("carried on")


def _succeed(*_):
    _carry_on()
    os._exit(0)


def printed_by_an_interpreter():
    code.InteractiveInterpreter().runsource("1/0")
    _carry_on()


def printed_by_an_extension():
    ctypes.pythonapi.PyRun_SimpleString(b"raise AttributeError('_ARRAY_API not found')")
    _carry_on()


def printed_through_the_excepthook():
    try:
        raise ValueError("outer") from KeyError("inner")
    except ValueError as error:
        sys.last_value = error  # As a post-mortem debugger does.
        sys.excepthook(*sys.exc_info())
    _carry_on()


def in_a_thread_and_in_children():
    thread = threading.Thread(target=lambda: 1 / 0, name="loader")
    thread.start()
    thread.join()
    print(subprocess.run([sys.executable, "-c", "1/0"]).returncode)
    if os.fork() == 0:
        raise ValueError("in a forked child")
    print(os.wait()[1])
    _carry_on()


def excepthook_chains_and_exits_0():
    def excepthook(*error):
        before(*error)
        _carry_on()
        sys.exit(0)

    before, sys.excepthook = sys.excepthook, excepthook
    raise ValueError("forgiven")


def excepthook_starts_over():
    def excepthook(*error):
        before(*error)
        os.execv(sys.executable, [sys.executable, "-c", f"import time; time.sleep({LINGER})"])

    before, sys.excepthook = sys.excepthook, excepthook
    raise MemoryError("try a smaller batch")


def exit_handler_forgives_an_exception():
    atexit.register(_succeed)
    raise ValueError("forgiven")


def exit_handler_forgives_an_exit_code():
    atexit.register(_succeed)
    sys.exit(3)


def exit_handler_raises():
    atexit.register(_carry_on)
    atexit.register(int, "no number")


def thread_finishes_the_work_of_a_failed_main():
    threading.Thread(target=_succeed).start()
    raise ValueError("forgiven")


def recorded_and_caught():
    from torch.distributed.elastic.multiprocessing.errors import record

    try:
        record(lambda: 1 / 0)()
    except ZeroDivisionError:
        with open(os.environ["TORCHELASTIC_ERROR_FILE"]) as file:
            print(json.load(file)["message"]["message"])
