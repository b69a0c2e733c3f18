"""The resident of a warm start: imports torch once, then forks torchrun and each worker.

It is started with a worker's own command, and waits inside `sitecustomize`. A forked worker returns
from there, so it is the interpreter itself that runs the script as `__main__` and finalises.
"""

from __future__ import annotations

import _socket
import gc
import marshal
import os
import site
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterable, NoReturn

PR_SET_PDEATHSIG, PR_SET_NAME, PR_GET_NAME = 1, 15, 16
SIGKILL = 9
# Each keeps a generator that it seeds from the system when it is imported. `random` sees to itself.
SELF_SEEDED = ("numpy.random", "sympy.core.random")
NATIVE = (b"OMP_", b"GOMP_", b"MKL_", b"OPENBLAS_", b"TORCH_CPP_")  # Read where we cannot see.
SHAREABLE = r"/dev/(urandom|nvidiactl|nvidia\d+)"  # torch counts GPUs by NVML to stay fit to fork.
TOO_LATE = "which is too late in a warm start. Move it to `env`, or use `start: cold`."


def serve(descriptor: str, prepare_torchrun: Callable[[], None]) -> str:
    """Returns only in a worker, with the ticket of its hook."""
    try:
        channel = _Channel(int(descriptor))
        order = channel.receive()
        files = _open_files()
        imported = _Imported(order["modules"], order["sources"])
        obstacle = _fork_hazard(order["modules"][-1], files)
        channel.send(obstacle)
        if obstacle:
            os._exit(0)
        name = _rename("ddplaunch-warm")
        return _become(_fork_on_request(channel), imported, name, prepare_torchrun)
    except BaseException:  # `site` would only print this, and run the script with no rank.
        sys.excepthook(*sys.exc_info())
        os._exit(1)


def take_command() -> NoReturn:
    """The script is named only to a Python that has shown, by coming here, that it runs our hook.

    The supervisor's socket arrives as stdin.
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
        if len(data) < size:  # The supervisor no longer wants us.
            os._exit(0)
        return data


class _Imported:
    """Imports the modules, and notes what that depended on: variables, names and files."""

    def __init__(self, modules: list[str], sources: list[str]) -> None:
        self._variables: set[bytes] = set()
        self._names: set[str] = set()
        self._stamps = {path: _stamp(path) for path in sources}
        environ: Any = type(os.environ)
        look_up = environ.__getitem__

        def spy(variables: object, name: str | bytes) -> object:
            self._variables.add(os.fsencode(name))
            return look_up(variables, name)

        environ.__getitem__ = spy
        sys.meta_path.insert(0, self)
        site.execsitecustomize()
        if site.ENABLE_USER_SITE:
            site.execusercustomize()
        self._names.clear()  # The script's folder is not searched yet.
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

    def misled(self, changes: dict[bytes, bytes | None]) -> str:
        # What the import has set itself comes back to us, by way of torchrun.
        read = self.read(name for name, value in changes.items() if value != os.environb.get(name))
        return read and f"the start-up reads {read}, which torchrun sets for each rank"

    def read(self, variables: Iterable[bytes]) -> str:
        """The first of these on which the import may have depended."""
        read = (name for name in variables if name in self._variables or name.startswith(NATIVE))
        return os.fsdecode(min(read, default=b""))


class _HiddenTorch:
    """Keeps torch out of `sys.modules` until the script imports it, since libraries look there.

    That is also when to notice a variable that came too late, and that reading ahead had missed.
    """

    def __init__(self, imported: _Imported) -> None:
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
        changed = {name for name, _ in self._variables.items() ^ dict(os.environb).items()}
        if late := self._imported.read(changed):
            os.write(2, f"ddplaunch: {late} was set before `import torch`, {TOO_LATE}\n".encode())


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

    # A trial: only a child can tell that CUDA is spoilt, and OpenBLAS ends its threads for a fork.
    if (trial := os.fork()) == 0:
        os._exit(int(sys.modules["torch"].cuda._is_in_bad_fork()))
    if os.waitpid(trial, 0)[1]:
        return f"importing {module} initialises CUDA"
    if opened := [path for path in _open_files() - files if not re.fullmatch(SHAREABLE, path)]:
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
    descriptors: list[int], imported: _Imported, name: str, prepare_torchrun: Callable[[], None]
) -> str:
    import ctypes

    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0)
    os.setsid()
    supervisor = _Channel(descriptors[0])
    request = supervisor.receive()
    is_worker = "ticket" in request
    obstacle = imported.misled(request["changes"]) if is_worker else imported.outdated()
    supervisor.send(obstacle or os.getpid())
    supervisor.receive()  # From now on it watches for our exit.
    supervisor.socket.close()
    for stream, descriptor in enumerate(descriptors[1:], 1):
        os.dup2(descriptor, stream)
        os.close(descriptor)
    for variable, value in request["changes"].items():
        if value is None:
            os.environb.pop(variable, None)
        else:
            os.environb[variable] = value
    os.chdir(request["folder"])
    arguments = [os.fsdecode(argument) for argument in request["arguments"]]
    sys.path_importer_cache.clear()
    _stand_apart()
    _rename(name if is_worker else "torchrun")
    if not is_worker:
        prepare_torchrun()
        _run_module(arguments)
    for words in (sys.argv, getattr(sys, "orig_argv", [])):
        words += arguments
    sys.meta_path.insert(0, _HiddenTorch(imported))
    return str(request["ticket"])


def _stand_apart() -> None:
    """Draw anew what each cold process would have drawn for itself."""
    modules = sys.modules
    modules["torch"].default_generator.seed()
    for name in SELF_SEEDED:
        if name in modules:
            modules[name].seed()
    modules["multiprocessing"].current_process().authkey = os.urandom(32)
    modules["threading"].main_thread()._set_native_id()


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


def _rename(name: str) -> str:
    """Set the name that `top` shows, and return the one before."""
    import ctypes

    before = ctypes.create_string_buffer(16)
    ctypes.CDLL(None).prctl(PR_GET_NAME, before, 0, 0, 0)
    ctypes.CDLL(None).prctl(PR_SET_NAME, os.fsencode(name), 0, 0, 0)
    return os.fsdecode(before.value)
