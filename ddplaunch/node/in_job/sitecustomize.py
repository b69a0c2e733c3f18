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

_HERE = os.path.dirname(__file__)
_PATCHES = {"pdb": "ddplaunch_debugger.py", "rich.progress": "ddplaunch_rich_bars.py"}
_PROGRAM = ("<module>", "_run_module_as_main")  # The outermost frame of a script, or of `-m`.


class AfterImport:
    """An import hook that passes each of some modules to a function, once it has been run."""

    def __init__(self, patches: dict[str, Callable[[Any], None]]) -> None:
        self._patches = patches
        for name in patches.keys() & sys.modules.keys():
            patches[name](sys.modules[name])
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._patches:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        if spec and hasattr(spec.loader, "path"):  # Such a loader serves this module alone.
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (run(module), self._patches[name](module))
        return spec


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
        AfterImport(dict.fromkeys(_PATCHES, self._patch))

    def _patch(self, module: Any) -> None:
        file = os.path.join(_HERE, _PATCHES[module.__name__])
        names: dict[str, Any] = {"__name__": "ddplaunch"}
        try:
            with open(file, encoding="utf-8") as source:
                exec(compile(source.read(), file, "exec"), names)
            names["patch"](module, self._send)
        except Exception:  # The job can do without.
            pass

    def tell(self, word: str, text: str = "", *descriptors: int) -> None:
        # A forked child inherits the hooks, but is not the rank.
        if (os.getpid(), _thread.get_ident()) == self._thread:
            self._send(word, text, *descriptors)

    def _send(self, word: str, text: str, *descriptors: int) -> None:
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
                self.tell("raised-at", _stack(trace))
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


def _stack(trace: TracebackType | None) -> str:
    """As faulthandler would show it."""
    lines = []
    while trace:
        code = trace.tb_frame.f_code
        lines.append(f'  File "{code.co_filename}", line {trace.tb_lineno} in {code.co_name}\n')
        trace = trace.tb_next
    return "".join(lines[:-41:-1])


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
    if script := os.environ.get("DDPLAUNCH_LAUNCH"):
        AfterImport(_import_unlisted("ddplaunch_catch").Catcher(script, prepare_torchrun).patches)
    else:
        interpreter = _import_unlisted("ddplaunch_interpreter")
    if channel := os.environ.pop("DDPLAUNCH_WARM", None):
        fork_server = _import_unlisted("ddplaunch_fork_server")
        if channel == "stdin":
            fork_server.take_command()
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    sys.path_importer_cache.pop(_HERE, None)
    if not script:  # A script's Python may go on to start the launcher.
        rest = [entry for entry in os.environ.pop("PYTHONPATH", _HERE).split(":") if entry != _HERE]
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
