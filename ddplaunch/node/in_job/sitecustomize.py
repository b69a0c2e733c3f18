"""Runs at a worker's start-up: lets the supervisor see its stack, and learn early how it ends.

It then steps aside: PYTHONPATH and sys.path are restored, and the user's own `sitecustomize` runs.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import atexit
import faulthandler
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType

# Ignored by default, so it cannot kill a worker that has lost the handler. Frameworks leave it be.
STACKS_SIGNAL = _signal.SIGURG


def attach(ticket: str) -> None:
    """`ticket` is the supervisor's socket and the local rank."""
    control, local_rank = ticket.split()
    pid = os.getpid()

    def tell(word: str, text: str = "") -> int:
        supervisor = _socket.socket(_socket.AF_UNIX)
        try:
            if os.getpid() == pid:  # A forked child inherits the hooks, but is not the rank.
                supervisor.connect("\0" + control)
                supervisor.sendall(f"{word} {local_rank}\n{text}".encode(errors="replace"))
                return supervisor.detach() if word == "worker" else -1
        except OSError:
            pass
        finally:
            supervisor.close()
        return -1

    def excepthook(
        kind: "type[BaseException]", error: BaseException, trace: "TracebackType | None"
    ) -> None:
        try:
            if getattr(sys, "last_value", None) is error:  # Not a library that only prints with it.
                # Importing `traceback` would make Python forget to die of an unhandled SIGINT.
                lines = [kind.__name__]
                if kind is not KeyboardInterrupt:
                    import traceback

                    lines = traceback.format_exception_only(kind, error)
                tell("raised", "".join(lines[-1:] if kind is SyntaxError else lines)[:4000])
                atexit.register(tell, "handlers")  # The last one registered runs first.
        finally:
            usual_hook(kind, error, trace)

    if (stacks := tell("worker")) >= 0:
        faulthandler.register(STACKS_SIGNAL, stacks, all_threads=True)
        usual_hook, sys.excepthook = sys.excepthook, excepthook
        atexit.register(tell, "finalizing")


def prepare_torchrun() -> None:
    """Spare torchrun collections that find nothing, and its back-off if the store is late."""
    if (store := os.environ.pop("DDPLAUNCH_STORE", None)) is None:
        return
    import gc
    import socket
    import time

    gc.disable()
    try:
        __import__("torch")
    finally:
        gc.freeze()
        gc.enable()
    host, _, port = store.rpartition(" ")
    deadline = time.monotonic() + 10
    while host and time.monotonic() < deadline:
        try:
            socket.create_connection((host, int(port)), 1).close()
            return
        except OSError:
            time.sleep(0.02)


def step_aside() -> None:
    here = os.path.dirname(__file__)
    if channel := os.environ.pop("DDPLAUNCH_WARM", None):
        warm = __import__("ddplaunch_warm")
        del sys.modules["ddplaunch_warm"]
        if channel == "stdin":
            warm.take_command()
    sys.path[:] = [entry for entry in sys.path if entry != here]
    sys.path_importer_cache.pop(here, None)
    rest = [entry for entry in os.environ.pop("PYTHONPATH", here).split(":") if entry != here]
    if rest:
        os.environ["PYTHONPATH"] = ":".join(rest)
    ticket = os.environ.pop("DDPLAUNCH_HOOK", None)
    _ours = sys.modules.pop("sitecustomize")
    if channel:
        ticket = warm.serve(channel, prepare_torchrun)
    try:
        __import__("sitecustomize")  # If there is none, `site` expects this very ImportError.
    finally:
        if ticket:
            attach(ticket)
        prepare_torchrun()


if __name__ == "sitecustomize":
    step_aside()
