"""Start multi-node torchrun jobs over SSH. This is the Python API, which the CLI itself uses.

    spec = ddplaunch.load_spec("cluster.yaml")
    with ddplaunch.up(spec) as run:
        verdict = run.wait()

Names are imported when first used, so that `--help` need not wait for paramiko or pydantic.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ddplaunch.diagnosis.explain import explain
    from ddplaunch.diagnosis.verdict import Verdict
    from ddplaunch.errors import ClusterError, Error, Problem, SpecError
    from ddplaunch.events import Event, Notice, Output, Quiet, Restart, Running, Step
    from ddplaunch.launch.bandwidth import Bandwidth
    from ddplaunch.launch.plan import preview
    from ddplaunch.launch.up import Options, check, rerun, up
    from ddplaunch.run.attach import attach, down
    from ddplaunch.run.handle import Run
    from ddplaunch.run.record.folder import list_runs
    from ddplaunch.run.sample import Sample
    from ddplaunch.spec.load import build_spec, load_spec
    from ddplaunch.spec.resolved import Spec
    from ddplaunch.spec.schema import schema
    from ddplaunch.spec.select import select
    from ddplaunch.workdir.api import pull_files, run_command, sync_code

_HOMES = {
    "launch.bandwidth": ["Bandwidth"],
    "diagnosis.explain": ["explain"],
    "workdir.api": ["pull_files", "run_command", "sync_code"],
    "errors": ["ClusterError", "Error", "Problem", "SpecError"],
    "events": ["Event", "Notice", "Output", "Quiet", "Restart", "Running", "Step"],
    "launch.up": ["Options", "check", "rerun", "up"],
    "launch.plan": ["preview"],
    "run.record.folder": ["list_runs"],
    "run.attach": ["attach", "down"],
    "run.handle": ["Run"],
    "run.sample": ["Sample"],
    "diagnosis.verdict": ["Verdict"],
    "spec.load": ["build_spec", "load_spec"],
    "spec.resolved": ["Spec"],
    "spec.schema": ["schema"],
    "spec.select": ["select"],
}
__all__ = [
    "Bandwidth",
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
    "attach",
    "build_spec",
    "check",
    "down",
    "explain",
    "list_runs",
    "load_spec",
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
    for module, names in _HOMES.items():
        if name in names:
            return getattr(__import__(f"ddplaunch.{module}", fromlist=[name]), name)
    raise AttributeError(f"module 'ddplaunch' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
