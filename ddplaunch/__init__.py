"""Start multi-node torchrun jobs over SSH. This is the Python API, which the CLI itself uses.

    spec = ddplaunch.load_spec("cluster.yaml")
    with ddplaunch.up(spec) as run:
        verdict = run.wait()

Names are imported when first used, so that `--help` need not wait for paramiko or pydantic.
"""

import importlib
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ddplaunch.diagnosis.explain import explain
    from ddplaunch.diagnosis.verdict import Verdict
    from ddplaunch.errors import ClusterError, Error, Problem, SpecError
    from ddplaunch.events import Breakpoint, Event, Notice, Output, Quiet, Restart, Running, Step
    from ddplaunch.launch.bandwidth import Bandwidth
    from ddplaunch.launch.options import Options
    from ddplaunch.launch.plan import preview
    from ddplaunch.launch.up import check, rerun, up
    from ddplaunch.run.attach import attach, attach_all, down
    from ddplaunch.run.everyone import all_runs
    from ddplaunch.run.handle import Run
    from ddplaunch.run.record.folder import list_runs
    from ddplaunch.run.sample import Sample
    from ddplaunch.run.shell import open_shell
    from ddplaunch.spec.load import build_spec, load_spec
    from ddplaunch.spec.resolved import Spec
    from ddplaunch.spec.schema import schema
    from ddplaunch.spec.select import select
    from ddplaunch.workdir.api import pull_files, run_command, sync_code

# The imports above are the one list of where each name lives.
with open(__file__, encoding="utf-8") as _source:
    _IMPORTS = re.findall(r"^    from ddplaunch\.(\S+) import (.+)", _source.read(), re.MULTILINE)
_HOMES = {module: names.split(", ") for module, names in _IMPORTS}
__all__ = [
    "Bandwidth",
    "Breakpoint",
    "ClusterError",
    "Error",
    "Event",
    "Notice",
    "Options",
    "Output",
    "Problem",
    "Quiet",
    "Restart",
    "Run",
    "Running",
    "Sample",
    "Spec",
    "SpecError",
    "Step",
    "Verdict",
    "all_runs",
    "attach",
    "attach_all",
    "build_spec",
    "check",
    "down",
    "explain",
    "list_runs",
    "load_spec",
    "open_shell",
    "preview",
    "pull_files",
    "rerun",
    "run_command",
    "schema",
    "select",
    "sync_code",
    "up",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'ddplaunch' has no attribute {name!r}")
    module = next(module for module, names in _HOMES.items() if name in names)
    if module != "errors":
        importlib.import_module("ddplaunch.errors").refuse_windows()
    return getattr(importlib.import_module(f"ddplaunch.{module}"), name)


def __dir__() -> list[str]:
    return __all__
