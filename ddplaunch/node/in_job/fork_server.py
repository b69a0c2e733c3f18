"""The fork server of a warm start: imports torch once, then forks torchrun and each worker.

It is started with a worker's own command, and waits inside `sitecustomize`. A forked worker returns
from there, so it is the interpreter itself that runs the script as `__main__` and finalises.
"""

from __future__ import annotations

import _socket
import gc
import itertools
import marshal
import os
import site
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterable, NoReturn

PR_SET_PDEATHSIG, PR_SET_NAME, PR_SET_MM, PR_SET_MM_MAP = 1, 15, 35, 14
SIGKILL = 9
NAME = b"ddplaunch-warm"
# These seed a generator when they are imported. So does `random`, but it seeds again after a fork.
SEEDED_AT_IMPORT = ("numpy.random", "sympy.core.random")
READ_BY_C_CODE = (b"OMP_", b"GOMP_", b"MKL_", b"OPENBLAS_", b"TORCH_CPP_")
# torch opens NVIDIA's devices to count GPUs through NVML, which is safe to fork.
SHAREABLE_FILES = r"/dev/(urandom|nvidiactl|nvidia\d+)"
TOO_LATE = "which is too late in a warm start. Move it to `env`, or use `start: cold`."


def serve(descriptor: str, prepare_torchrun: Callable[[], None]) -> str:
    """Returns only in a worker, with the ticket of its hook."""
    try:
        channel = _Channel(int(descriptor))
        order = channel.receive()
        files = _open_files()
        imported = _SharedImport(order["modules"], order["sources"])
        obstacle = imported.generator_hazard or _fork_hazard(order["modules"][-1], files)
        channel.send(obstacle)
        if obstacle:
            os._exit(0)
        title = _Title.current()
        _Title(NAME, [NAME], title.variables).show()
        return _become(_fork_on_request(channel), imported, title, prepare_torchrun)
    except BaseException:  # `site` would only print this, and run the script with no rank.
        sys.excepthook(*sys.exc_info())
        os._exit(1)


def take_command() -> NoReturn:
    """Start again with the worker's command, which the supervisor sends to stdin, a socket.

    A Python that skips our hook never gets here, so it cannot run the script with no rank.
    """
    channel = _Channel(os.dup(0))
    os.set_inheritable(channel.socket.fileno(), True)
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    os.environ["DDPLAUNCH_WARM"] = str(channel.socket.fileno())
    os.execv(sys.executable, [sys.executable, *channel.receive()])


class _Channel:
    def __init__(self, descriptor: int) -> None:
        self.socket = _socket.socket(fileno=descriptor)

    def send(self, answer: object) -> None:
        self.socket.sendall(f"{answer}\n".encode(errors="replace"))

    def receive(self) -> Any:
        return marshal.loads(self._read(int.from_bytes(self._read(4), "big")))

    def receive_descriptors(self) -> list[int]:
        _, extras, _, _ = self.socket.recvmsg(1, _socket.CMSG_SPACE(3 * 4))
        if not extras:
            os._exit(0)
        return list(memoryview(extras[0][2]).cast("i"))

    def _read(self, size: int) -> bytes:
        data = self.socket.recv(size, _socket.MSG_WAITALL)
        if len(data) < size:  # The supervisor has closed the channel.
            os._exit(0)
        return data


class _SharedImport:
    """Imports the modules, and notes what that depended on: variables, names and files."""

    def __init__(self, modules: list[str], sources: list[str]) -> None:
        import warnings

        self._variables: set[bytes] = set()
        self._names: set[str] = set()
        self._stamps = {path: _stamp(path) for path in sources}
        environ: Any = type(os.environ)
        look_up = environ.__getitem__

        def note_and_look_up(variables: object, name: str | bytes) -> object:
            self._variables.add(os.fsencode(name))
            return look_up(variables, name)

        environ.__getitem__ = note_and_look_up
        sys.meta_path.insert(0, self)
        self.generator_hazard = _customize()
        self._names.clear()  # A cold start would not have looked in the script's folder for these.
        filters = list(warnings.filters)
        loggers = _loggers()
        collecting = gc.isenabled()
        gc.disable()
        for module in modules:
            __import__(module)
        gc.freeze()  # With `unfreeze`, this ages every object without the cost of a collection.
        gc.unfreeze()
        if collecting:
            gc.enable()
        sys.meta_path.remove(self)
        environ.__getitem__ = look_up
        ahead = itertools.takewhile(lambda entry: entry not in filters, warnings.filters)
        self._filters = list(ahead)
        self._loggers = [logger for logger in _loggers() if logger not in loggers]
        loaded = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
        files = (names.get("__file__") for names in loaded)
        self._stamps.update((f, _stamp(f)) for f in files if isinstance(f, str) and f[:1] == "/")

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if not path and name not in sys.builtin_module_names:
            self._names.add(name)

    def outdated(self) -> str:
        """Why a cold worker would now import something else."""
        from importlib.machinery import PathFinder

        folder = _script_folder()
        for name in sorted(self._names):
            spec = PathFinder.find_spec(name, [folder])
            if spec and spec.origin:
                return f"{spec.origin} stands in for a module that torch imports"
        changed = (path for path, stamp in self._stamps.items() if _stamp(path) != stamp)
        return next((f"{path} has changed since the run began" for path in changed), "")

    def depends_on_rank(self, changes: dict[bytes, bytes | None]) -> str:
        # Variables that the import itself set are among the changes, since torchrun inherits them.
        read = self.read(name for name, value in changes.items() if value != os.environb.get(name))
        return read and f"the start-up reads {read}, which torchrun sets for each rank"

    def read(self, variables: Iterable[bytes]) -> str:
        """The first of these on which the import may have depended."""
        read = (v for v in variables if v in self._variables or v.startswith(READ_BY_C_CODE))
        return os.fsdecode(min(read, default=b""))

    def replay(self) -> None:
        """Leave warnings and logging as they would be if the import had happened only now."""
        warnings: Any = sys.modules["warnings"]
        others = [entry for entry in warnings.filters if entry not in self._filters]
        warnings.filters[:] = [*self._filters, *others]
        warnings._filters_mutated()
        if all(logger.disabled for logger in self._loggers):  # The work of `logging.config`.
            for logger in self._loggers:
                logger.disabled = False


class _HiddenTorch:
    """Keeps torch out of `sys.modules` until the script imports it, since libraries look there.

    It then warns of a variable that the script has set for the import, unseen by reading ahead.
    """

    def __init__(self, imported: _SharedImport) -> None:
        names = [name for name in sys.modules if name.partition(".")[0] == "torch"]
        self._modules = {name: sys.modules.pop(name) for name in names}
        self._imported = imported
        self._variables = dict(os.environb)

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        import copy

        if name != "torch":
            return None
        spec: Any = copy.copy(self._modules[name].__spec__)
        spec.loader = self
        return spec

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: object) -> None:
        sys.meta_path.remove(self)
        sys.modules.update(self._modules)
        self._imported.replay()
        changed = {name for name, _ in self._variables.items() ^ dict(os.environb).items()}
        if late := self._imported.read(changed):
            os.write(2, f"ddplaunch: {late} was set before `import torch`, {TOO_LATE}\n".encode())


class _Title:
    """What `top`, `ps` and /proc show of a process. Programs restart themselves from it."""

    def __init__(self, name: bytes, words: list[bytes], variables: dict[bytes, bytes]) -> None:
        self.name, self.words, self.variables = name, words, variables

    @classmethod
    def current(cls) -> _Title:
        pairs = (entry.partition(b"=") for entry in _about_us("environ").split(b"\0")[:-1])
        variables = {name: value for name, _, value in pairs}
        return cls(_about_us("comm")[:-1], _about_us("cmdline").split(b"\0")[:-1], variables)

    def show(self) -> None:
        """A kernel without CONFIG_CHECKPOINT_RESTORE takes only the name."""
        import ctypes
        import struct

        libc = ctypes.CDLL(None)
        libc.prctl(PR_SET_NAME, self.name, 0, 0, 0)
        words = b"".join(word + b"\0" for word in self.words)
        text = words + b"".join(b"%s=%s\0" % pair for pair in self.variables.items())
        libc.malloc.restype = libc.sbrk.restype = ctypes.c_size_t
        start = libc.malloc(len(text))  # Never freed, since the kernel reads it from now on.
        ctypes.memmove(start, text, len(text))
        places = (start, start + len(words), start + len(words), start + len(text))
        # The one call that needs no privilege sets the whole `struct prctl_mm_map`, so the other
        # addresses are given again as they are. The fields of `stat` are numbered as in proc(5).
        stat = dict(enumerate(_about_us("stat").rpartition(b")")[2].split(), 3))
        segments = [int(stat[field]) for field in (26, 27, 45, 46, 47)]
        heap_end = None
        while heap_end != (heap_end := libc.sbrk(0)):  # Making the call may itself move it.
            layout = struct.pack("12QIi", *segments, heap_end, int(stat[28]), *places, 0, 0, -1)
            libc.prctl(PR_SET_MM, PR_SET_MM_MAP, layout, len(layout), 0)


def _about_us(name: str) -> bytes:
    with open(f"/proc/self/{name}", "rb") as file:
        return file.read()


def _customize() -> str:
    """Run the user's `sitecustomize`. Returns why ranks cannot share its work, if they cannot."""
    random = sys.modules.get("random")
    state = random and random.getstate()
    site.execsitecustomize()
    if site.ENABLE_USER_SITE:
        site.execusercustomize()
    # A generator that it has seeded cannot be told from one that each rank has to seed anew.
    used: list[str] = [name for name in ("torch", "numpy.random") if name in sys.modules]
    if "random" in sys.modules and sys.modules["random"].getstate() != state:
        used.append("random")
    return f"the start-up uses {used[0]}, and may have seeded it" if used else ""


def _loggers() -> list[Any]:
    logging = sys.modules.get("logging")
    found = logging.root.manager.loggerDict.values() if logging else ()
    return [logger for logger in found if hasattr(logger, "disabled")]  # Not the placeholders.


def _script_folder() -> str:
    """What the interpreter will put first on `sys.path`."""
    script = sys.argv[0]
    if script in ("-m", "-c"):
        return os.getcwd()
    return script if os.path.isdir(script) else os.path.dirname(os.path.realpath(script))


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_mtime_ns, found.st_size


def _open_files() -> set[str]:
    links = [f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd")]
    return {os.readlink(link) for link in links if os.path.lexists(link)}


def _fork_hazard(module: str, files: set[str]) -> str:
    import re

    # Fork once first: only a child can tell that CUDA was initialised, and OpenBLAS ends its
    # threads only at a fork.
    if (trial := os.fork()) == 0:
        os._exit(int(sys.modules["torch"].cuda._is_in_bad_fork()))
    if os.waitpid(trial, 0)[1]:
        return f"importing {module} initialises CUDA"
    if opened := [
        path for path in _open_files() - files if not re.fullmatch(SHAREABLE_FILES, path)
    ]:
        return f"importing {module} leaves {min(opened)} open"
    deadline = time.monotonic() + 0.5  # A thread that was joined is listed a moment longer.
    while len(os.listdir("/proc/self/task")) > 1:
        if time.monotonic() > deadline:
            return f"a thread is running after the import of {module}"
        time.sleep(0.005)
    return ""


def _fork_on_request(channel: _Channel) -> list[int]:
    """Returns the request's descriptors, in a process that has become the supervisor's child."""
    while True:
        descriptors = channel.receive_descriptors()
        if (middle := os.fork()) == 0:
            middle = os.getpid()
            if os.fork():
                os._exit(0)
            channel.socket.close()
            while os.getppid() == middle:
                time.sleep(0.001)
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)
        os.waitpid(middle, 0)


def _become(
    descriptors: list[int],
    imported: _SharedImport,
    title: _Title,
    prepare_torchrun: Callable[[], None],
) -> str:
    import ctypes

    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0)
    os.setsid()
    supervisor = _Channel(descriptors[0])
    request = supervisor.receive()
    is_worker = "ticket" in request
    obstacle = imported.depends_on_rank(request["changes"]) if is_worker else imported.outdated()
    supervisor.send(obstacle or os.getpid())
    supervisor.receive()  # It answers once it is watching for our exit.
    supervisor.socket.close()
    for stream, descriptor in enumerate(descriptors[1:], 1):
        os.dup2(descriptor, stream)
        os.close(descriptor)
    for variable, value in request["changes"].items():
        for variables in (os.environb, title.variables):
            if value is None:
                variables.pop(variable, None)
            else:
                variables[variable] = value
    os.chdir(request["folder"])
    arguments = [os.fsdecode(argument) for argument in request["arguments"]]
    sys.path_importer_cache.clear()
    _renew_process_state()
    if not is_worker:
        _Title(b"torchrun", [title.words[0], b"-m", *request["arguments"]], title.variables).show()
        prepare_torchrun()
        _run_module(arguments)
    title.words += request["arguments"]
    # A Python that is started with these variables must take itself for a rank, not a fork server.
    title.variables.update({b"DDPLAUNCH_WARM": b"", b"DDPLAUNCH_HOOK": request["ticket"].encode()})
    title.show()
    for words in (sys.argv, getattr(sys, "orig_argv", [])):
        words += arguments
    sys.meta_path.insert(0, _HiddenTorch(imported))
    return str(request["ticket"])


def _renew_process_state() -> None:
    """Replace the seeds, key, thread id and start time that a cold process has to itself."""
    modules = sys.modules
    modules["torch"].default_generator.seed()
    for name in SEEDED_AT_IMPORT:
        if name in modules:
            modules[name].seed()
    modules["multiprocessing"].current_process().authkey = os.urandom(32)
    modules["threading"].main_thread()._set_native_id()
    logging: Any = modules["logging"]  # Python 3.13 counts in nanoseconds.
    logging._startTime = time.time_ns() if isinstance(logging._startTime, int) else time.time()


def _run_module(arguments: list[str]) -> NoReturn:
    import runpy
    import warnings

    if sys.warnoptions:  # A `-W error` is meant for the script.
        warnings.simplefilter("default")
    sys.argv[:] = arguments
    try:
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    except SystemExit as end:
        os._exit(1 if end.code else 0)
    os._exit(0)
