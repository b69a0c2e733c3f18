"""Runs at a worker's start-up: lets the supervisor read its stack, and learn early how it ends.

It leaves no thread, descriptor or signal handler in the worker. PYTHONPATH and sys.path are
restored, and the user's own `sitecustomize` runs. In a `launch` script it loads `catch.py`.
"""

from __future__ import annotations

import _socket
import _thread
import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, TracebackType
    from typing import Any, Callable

_PROGRAM = ("<module>", "_run_module_as_main")  # The outermost frame of a script, or of `-m`.


class Hook:
    def __init__(self, ticket: str) -> None:
        self._address, self._token, self._local_rank = ticket.split()
        self._thread = os.getpid(), _thread.get_ident()
        self._usual_excepthook = sys.excepthook

    def install(self, describe_interpreter: Callable[[], object]) -> None:
        try:
            layout = describe_interpreter()
            memory = [os.open("/proc/self/mem", os.O_RDONLY)]
        except Exception:  # The job can do without stacks.
            layout, memory = None, []
        self.tell("hello", repr(layout), *memory)
        for descriptor in memory:
            os.close(descriptor)
        is_default = sys.excepthook is sys.__excepthook__
        sys.excepthook = self.excepthook
        if is_default:  # `code` and some libraries behave differently if the two are not the same.
            sys.__excepthook__ = sys.excepthook
        atexit.register(self.tell, "finalizing")  # Registered first, so it runs last.

    def tell(self, word: str, text: str = "", *descriptors: int) -> None:
        if (os.getpid(), _thread.get_ident()) != self._thread:
            return  # A forked child inherits the hooks, but is not the rank.
        rights = [descriptor.to_bytes(4, sys.byteorder) for descriptor in descriptors]
        message = f"{self._token} {word} {self._local_rank}\n{text}".encode(errors="replace")
        try:
            supervisor = _socket.socket(_socket.AF_UNIX)
            try:
                supervisor.settimeout(1)
                supervisor.connect("\0" + self._address)
                extras = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, data) for data in rights]
                supervisor.sendmsg([message], extras, _socket.MSG_NOSIGNAL)
            finally:
                supervisor.close()
        except OSError:
            pass

    def excepthook(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        """Libraries also call this only to print an exception, and the program goes on."""
        frame = outermost = sys._getframe()
        while outermost.f_back:
            outermost = outermost.f_back
        ended_the_program = (
            getattr(sys, "last_value", None) is error
            and outermost.f_code.co_name not in _PROGRAM
            and trace
            and trace.tb_frame.f_code.co_name in _PROGRAM
        )
        try:
            self._usual_excepthook(kind, error, trace)
        finally:
            if ended_the_program:
                self.tell("exception", _summary(kind, error))
                if outermost is frame:
                    self._dying()
                else:
                    self._follow(outermost)

    def _follow(self, other_hook: FrameType) -> None:
        """Another excepthook has called ours, and may yet exit with any code. See if it does."""
        usual_trace = sys.gettrace()

        def trace(frame: FrameType, event: str, detail: Any) -> Any:
            exits = event == "exception" and issubclass(detail[0], SystemExit)
            if not exits and event != "return":
                return trace
            frame.f_trace = None
            sys.settrace(usual_trace)
            return None if exits else self._dying()

        other_hook.f_trace = trace
        sys.settrace(lambda *_: None)

    def _dying(self) -> None:
        self.tell("dying")
        atexit.register(self.tell, "handlers")  # Registered last, so it runs first.


def _summary(kind: type[BaseException], error: BaseException) -> str:
    if kind is KeyboardInterrupt:  # An import would make Python forget to die of the SIGINT.
        return kind.__name__
    import traceback

    lines = traceback.format_exception_only(kind, error)
    return "".join(lines[-1:] if kind is SyntaxError else lines)[:4000]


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
        os.chdir("/")  # Unlike the `torchrun` command, `-m` would import from the workdir.
    host, _, port = store.rpartition(" ")
    deadline = time.monotonic() + 10
    while host and time.monotonic() < deadline:
        try:
            socket.create_connection((host, int(port)), 1).close()
            return
        except OSError:
            time.sleep(0.02)


def _import_unlisted(name: str) -> Any:
    __import__(name)
    return sys.modules.pop(name)


def start() -> None:
    here = os.path.dirname(__file__)
    if script := os.environ.get("DDPLAUNCH_LAUNCH"):
        sys.meta_path.insert(
            0, _import_unlisted("ddplaunch_catch").Catcher(script, prepare_torchrun)
        )
    else:
        interpreter = _import_unlisted("ddplaunch_interpreter")
    if channel := os.environ.pop("DDPLAUNCH_WARM", None):
        fork_server = _import_unlisted("ddplaunch_fork_server")
        if channel == "stdin":
            fork_server.take_command()
    sys.path[:] = [entry for entry in sys.path if entry != here]
    sys.path_importer_cache.pop(here, None)
    if not script:  # A script's Python may go on to start the launcher.
        rest = [entry for entry in os.environ.pop("PYTHONPATH", here).split(":") if entry != here]
        if rest:
            os.environ["PYTHONPATH"] = ":".join(rest)
    ticket = os.environ.pop("DDPLAUNCH_HOOK", None)
    _ours = sys.modules.pop("sitecustomize")
    if channel:
        ticket = fork_server.serve(channel, prepare_torchrun)
    try:
        __import__("sitecustomize")  # If there is none, `site` expects this very ImportError.
    finally:
        if ticket:
            Hook(ticket).install(interpreter.describe)
        prepare_torchrun()


if __name__ == "sitecustomize":
    start()
