"""In each Python that a `launch` script starts: hands any launch of ranks over to the supervisor.

The launcher says what its ranks would have run. It then forks the run's own torchrun, which so
need not import torch again, and returns once every node's ranks have succeeded.
"""

from __future__ import annotations

import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket
    from typing import Any, Callable, Mapping, NoReturn

HERE = os.path.dirname(__file__)
STAND_IN = os.path.join(HERE, "stand-in")


class Catcher:
    """Its `patches` replace one function of each launcher."""

    def __init__(self, ticket: str, prepare_torchrun: Callable[[], None]) -> None:
        self._address, self._token = ticket.split()
        self._prepare_torchrun = prepare_torchrun
        self._is_catching = True
        if os.path.basename(sys.argv[0]) == "torchrun":  # It will only import torch, and wait.
            gc.disable()
        self.patches = {
            "torch.distributed.launcher.api": self._patch_torch,
            "accelerate.commands.launch": self._patch_accelerate,
            "deepspeed.launcher.runner": self._patch_deepspeed,
        }

    def _patch_torch(self, api: Any) -> None:
        usual = api.launch_agent

        def launch_agent(config: Any, entrypoint: Any, args: list[Any], **more: Any) -> Any:
            if not self._is_catching:
                return usual(config, entrypoint, args, **more)
            if getattr(entrypoint, "__name__", "") == "run_script_path":  # --run_path
                entrypoint, args = sys.executable, ["-u", *args]
            _remove_temporary_log_folder(config)
            program = sys.executable if entrypoint == STAND_IN else entrypoint
            command = [] if callable(program) else [program, *map(str, args)]
            self._hand_over(command, os.environ, _own_settings(config))
            return {}

        api.launch_agent = launch_agent

    def _patch_accelerate(self, launch: Any) -> None:
        """Where it sees one GPU or none, accelerate would start a lone process."""

        def simple_launcher(args: Any) -> None:
            command, variables = launch.prepare_simple_launcher_cmd_env(args)
            self._hand_over(command, variables, "accelerate's single process")

        launch.simple_launcher = simple_launcher

    def _patch_deepspeed(self, runner: Any) -> None:
        def main(words: list[str] | None = None) -> None:
            args = runner.parse_args(words)
            python = [] if args.no_python else [sys.executable, "-u", *["-m"] * args.module]
            flag = [] if args.no_local_rank else ["--local_rank=${local_rank}"]
            command = [*python, args.user_script, *flag, *args.user_args]
            self._hand_over(command, os.environ, "deepspeed's hosts and GPUs")

        runner.main = main

    def _hand_over(self, command: list[str], variables: Mapping[str, str], replaced: str) -> None:
        import json

        import torch

        with open("/proc/self/limits") as limits:
            os.umask(umask := os.umask(0o077))
            request = {
                "pid": os.getpid(),
                "command": command,
                "is_python": command[:1] == [sys.executable],
                "torch": [int(part) for part in torch.__version__.split(".")[:2]],
                "folder": os.getcwd(),
                "limits": f"{umask:o}\n{limits.read()}",
                "cpus": sorted(os.sched_getaffinity(0)),
                "gpus": variables.get("CUDA_VISIBLE_DEVICES"),
                "replaced": replaced,
            }
        sys.stdout.flush()
        with self._call("launch", json.dumps(request), 0, 1, 2) as supervisor:
            extras = supervisor.recvmsg(1, 64)[1] or sys.exit(1)
            output = memoryview(extras[0][2]).cast("i")[0]
            with supervisor.makefile("rb") as answers:
                order = json.loads(answers.readline())
                if (torchrun := os.fork()) == 0:
                    variables = {**without_hooks(variables), **order["variables"]}
                    self._become_torchrun(order["arguments"], variables, output)
                os.close(output)
                self._call("torchrun", str(torchrun)).close()
                if not answers.readline():
                    sys.exit(1)
        os.waitpid(torchrun, 0)

    def _call(self, word: str, text: str, *descriptors: int) -> socket.socket:
        import array
        import socket

        supervisor = socket.socket(socket.AF_UNIX)
        supervisor.settimeout(None)
        supervisor.connect("\0" + self._address)
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors)
        supervisor.sendmsg([f"{self._token} {word} 0\n".encode()], [rights])
        supervisor.sendall(text.encode())
        supervisor.shutdown(socket.SHUT_WR)
        return supervisor

    def _become_torchrun(self, argv: list[str], variables: dict[str, str], output: int) -> NoReturn:
        try:
            os.setsid()
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.environ.clear()
            os.environ.update(variables)
            self._is_catching = False
            self._prepare_torchrun()
            sys.argv[:] = argv
            __import__(argv[0], fromlist=["main"]).main()
        except BaseException:
            sys.__excepthook__(*sys.exc_info())
        finally:
            os._exit(1)


def without_hooks(variables: Mapping[str, str]) -> dict[str, str]:
    """As the script would have left them without us, and without options for its own torchrun."""
    kept = {name: value for name, value in variables.items() if not name.startswith("PET_")}
    kept.pop("DDPLAUNCH_LAUNCH", None)
    for name in ("BASH_ENV", "PYTHON_EXEC"):
        if os.path.dirname(kept.get(name, "")) == HERE:
            del kept[name]
    if own := kept.pop("DDPLAUNCH_BASH_ENV", None):
        kept.setdefault("BASH_ENV", own)
    *first, last = kept.pop("PYTHONPATH", HERE).split(":")
    # `PYTHONPATH=src:$PYTHONPATH` would have left an empty entry, which is the working directory.
    if path := ":".join([*(entry for entry in first if entry != HERE), last.replace(HERE, "")]):
        kept["PYTHONPATH"] = path
    return kept


def _remove_temporary_log_folder(config: Any) -> None:
    from contextlib import suppress

    with suppress(AttributeError, OSError):  # Before torch 2.3, it is not made this early.
        if os.path.basename(config.logs_specs.root_log_dir).startswith("torchelastic_"):
            os.rmdir(config.logs_specs.root_log_dir)


def _own_settings(config: Any) -> str:
    nodes = ":".join(dict.fromkeys(map(str, (config.min_nodes, config.max_nodes))))
    logs = getattr(config, "logs_specs", config)  # They moved there in torch 2.3.
    given = {
        f"--nnodes={nodes}": True,
        f"--nproc_per_node={config.nproc_per_node}": config.nproc_per_node,
        f"--rdzv_endpoint={config.rdzv_endpoint}": config.rdzv_endpoint,
        f"--max_restarts={config.max_restarts}": config.max_restarts,
        "--numa_binding": getattr(config, "numa_options", None),
        "--redirects": getattr(logs, "_redirects", None) or getattr(logs, "redirects", None),
        "--tee": getattr(logs, "_tee", None) or getattr(logs, "tee", None),
    }
    return " ".join(filter(given.get, given))


def launch_again() -> NoReturn:
    """For the stand-in, whose parent is a torchrun that ran without our hook: run that with it."""
    with open(f"/proc/{os.getppid()}/cmdline", "rb") as file:
        argv = file.read().split(b"\0")[:-1]
    with open(f"/proc/{os.getppid()}/environ", "rb") as file:
        pairs = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0")[:-1])
    variables = {name: value for name, _, value in pairs if name != "PYTHON_EXEC"}
    variables["PYTHONPATH"] = ":".join(filter(None, [HERE, variables.get("PYTHONPATH")]))
    os.execvpe(argv[0], argv, variables)


if __name__ == "__main__":
    launch_again()
