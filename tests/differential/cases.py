"""The list. Each case runs under torchrun, and under ddplaunch cold and warm."""

import ast

from tests.differential import disturbances
from tests.differential.case import Case
from tests.differential.launchers import JOBS

CLOCK = r"\d{4}-?\d\d-?\d\d[ T_/]\d\d[:-]?\d\d[:-]?\d\d([,.]\d+)?"
PROGRESS_BAR = r"(\r[^\r\n]*)+"  # How often it is redrawn is a matter of time.
TRAINERS_SPEED = r"(?<=runtime': ')[\d.]+|(?<=second': ')[\d.]+"
LOGIN = r"""
umask 002
ulimit -S -s unlimited
ulimit -S -u 4000
ulimit -H -c 0
export OMP_NUM_THREADS=2 TWO_LINES=$'a\nb=c' NOT_UTF8=$'\xff' EMPTY=
module() { echo "loading $*"; }; export -f module
echo Welcome
"""
# An optional extension of pandas. This is what NumPy's `import_array` does in one that is too old.
BUILT_FOR_NUMPY_1 = """
import ctypes
ctypes.pythonapi.PyRun_SimpleString(b"raise AttributeError('_ARRAY_API not found')")
raise ImportError("numpy.core.multiarray failed to import")
"""
# What a project may well call its own modules. The job uses the first, and torchrun none.
SHADOWS = ("statistics", "json", "random", "select", "token", "queue", "platform", "secrets")


def quirks(name, *modules, nodes=1, **rest):
    """One launch in which each public function of `modules` is a rank, since a launch is dear."""
    names = [
        f"{module}.{node.name}"
        for module in modules
        for node in ast.parse((JOBS / f"{module}.py").read_text()).body
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")
    ]
    assert len(names) % nodes == 0
    return Case(name, ["quirks.py", *names], nodes, len(names) // nodes, **rest)


def failing(ending):
    return Case(ending, ["failing.py", ending], exit_code=1)


def disturbed(disturbance, **rest):
    return Case(disturbance.__name__, ["steady.py"], nodes=2, disturbance=disturbance, **rest)


def stock(name, *needs, nodes=2, **rest):
    return Case(name, [f"with_{name}.py"], nodes, needs=needs, **rest)


CASES = [
    # Awkward scripts.
    quirks("exceptions_and_processes", "exceptions", "processes", is_quick=True),
    quirks("signals_and_streams", "signals", "streams"),
    quirks("helper_of_another_node", "shared_helper", nodes=2, keys={"stop_grace": 1}),
    Case("surroundings", ["surroundings.py", "", "a b", "é$HOME"], procs=2, is_quick=True),
    Case("surroundings_of_a_module", ["-m", "surroundings", "x"], nodes=2),
    Case("surroundings_of_a_login", ["surroundings.py"], login=LOGIN),
    Case(
        "relative_search_paths",
        ["relative_paths.py"],
        env={"PYTHONPATH": ":src", "TMPDIR": "tmp", "LD_LIBRARY_PATH": "lib", "PYTHONDEVMODE": "1"},
        files={"src/mine.py": "", "src/sitecustomize.py": "IS_MINE = True", "tmp/keep": ""},
        prepare="cd 'my job'; mkdir lib; cc -shared -xc -o lib/libmine.so - <<< 'int answer = 42;'",
    ),
    Case(
        "seeded_by_sitecustomize",
        ["draw.py"],
        env={"PYTHONPATH": "site"},
        files={
            "site/sitecustomize.py": "import random; random.seed(1)",
            "draw.py": "import random; print(random.random())",
        },
        starts_warm=False,
    ),
    Case(
        "shadowed_standard_modules",
        ["shadowed.py"],
        files={
            "shadowed.py": "import statistics; print(statistics.MINE)",
            **{f"{up}{name}.py": "MINE = 1" for name in SHADOWS for up in ("", "../")},
        },
        starts_warm=False,
    ),
    Case("wrapper", ["./wrapper.sh"], procs=7, files={"src/mine.py": ""}, starts_warm=False),
    Case(
        "wrapper_with_a_default_pythonpath",
        ["./default.sh"],
        files={
            "default.sh": "#!/bin/sh\nPYTHONPATH=${PYTHONPATH:-src} python -m mine",
            "src/mine.py": "print('found')",
        },
        starts_warm=False,
    ),
    Case("evaluation_by_its_own_torchrun", ["evaluates.py"], nodes=2),
    Case("evaluation_from_a_wrapper", ["./evaluates.sh"], nodes=2, starts_warm=False),
    Case("data_loaders", ["data_loaders.py"], procs=2),
    # Scripts that fail do so with the same code and the same words.
    failing("recorded_exception"),
    failing("exit_handler_changes_the_code"),
    failing("sigterm_to_the_parent"),
    # Stock programs.
    stock("accelerate", "accelerate", procs=2),
    stock("lightning", "lightning", varies=(r"━.*it/s",), adds_bars=True),
    stock("trainer", "transformers", "accelerate", varies=(PROGRESS_BAR, TRAINERS_SPEED)),
    stock(
        "hydra_pandas_and_wandb",
        *("hydra", "pandas", "wandb"),
        nodes=1,
        env={"WANDB_ERROR_REPORTING": "false"},
        files={"settings.yaml": "rate: 0.5", "bottleneck.py": BUILT_FOR_NUMPY_1},
        varies=(CLOCK, r"(?<=run-)(…-)?\w{8}"),
        opaque=("*/wandb/*",),
    ),
    stock("torch_compile", nodes=1),
    # Disturbances.
    quirks("stacks_in_a_loop", "watched", disturbance=disturbances.stacks_in_a_loop, is_quick=True),
    disturbed(disturbances.cut_network),
    disturbed(disturbances.frozen_node),
    disturbed(disturbances.frozen_head),
    disturbed(disturbances.frozen_supervisor),
    disturbed(disturbances.blocked_supervisor_port),
    disturbed(disturbances.deleted_temporary_files),
    disturbed(disturbances.deleted_state_folder, may_lose_lines=True),
    disturbed(
        disturbances.full_state_folder, prepare=disturbances.SMALL_STATE_DISK, may_lose_lines=True
    ),
]
