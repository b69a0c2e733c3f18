"""The direction of imports, and what the API and the command line promise of themselves."""

import ast
import json
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import ddplaunch
from ddplaunch.remote import bundle

PACKAGE = Path(ddplaunch.__file__).parent
MODULES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text())
    for path in PACKAGE.rglob("*.py")
}
# A module imports only from its own part and from the layers below.
LAYERS = """
    __main__
    cli
    display
    __init__
    launch
    run
    preflight workdir
    remote init
    events
    spec diagnosis
    errors units
    node.supervisor
    node.runs node.checkpoints
    node.relay node.files node.container
    node.facts node.in_job
    node.shell node.state
    node.rpc
    node.core node.system
    node.__init__
"""
HEIGHT = {part: -row for row, line in enumerate(LAYERS.splitlines()) for part in line.split()}
LIBRARIES = {
    "paramiko": "remote/ssh/",
    "fabric": "remote/ssh/",
    "rich": "display/",
    "click": "cli/",
    "torch": "node/in_job/",
}


def imports(name):
    """The dotted name of all that a module imports, anywhere in its text."""
    package = ["ddplaunch", *name.split("/")[:-1]]
    for node in ast.walk(MODULES[name]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            for alias in node.names:
                yield ".".join(filter(None, [*base, node.module, alias.name]))


def file_of(dotted):
    words = dotted.split(".")[1:]
    paths = ["/".join(words[:n]) for n in range(len(words), -1, -1)]
    files = (f"{path}{end}".lstrip("/") for path in paths for end in (".py", "/__init__.py"))
    return next(file for file in files if file in MODULES)


def part_of(name):
    words = name.removesuffix(".py").split("/")
    return ".".join(words[: 2 if words[0] == "node" else 1])


GRAPH = {
    name: {file_of(used) for used in imports(name) if used.split(".")[0] == "ddplaunch"} - {name}
    for name in MODULES
}


def test_every_import_points_down():
    upward = [
        f"{name} imports {used}"
        for name in MODULES
        for used in GRAPH[name]
        if part_of(used) != part_of(name) and HEIGHT[part_of(used)] >= HEIGHT[part_of(name)]
    ]
    assert upward == []
    assert set(map(part_of, MODULES)) == set(HEIGHT)


def test_no_modules_import_each_other():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(MODULES)


@pytest.mark.parametrize(("library", "home"), LIBRARIES.items())
def test_a_library_is_used_in_one_place(library, home):
    users = {name for name in MODULES for used in imports(name) if used.split(".")[0] == library}
    assert users
    assert [name for name in users if not name.startswith(home)] == []


def test_node_code_is_python_3_8_and_its_standard_library():
    for name in MODULES:
        if name.startswith("node/"):
            ast.parse((PACKAGE / name).read_text(), feature_version=(3, 8))
            allowed = sys.stdlib_module_names | ({"torch", "numpy"} if "in_job/" in name else set())
            assert {used.split(".")[0] for used in imports(name)} - {"ddplaunch"} <= allowed, name
            assert "from ddplaunch" not in (PACKAGE / name).read_text(), "use a relative import"


def test_only_display_prints():
    for name, tree in MODULES.items():
        calls = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
        if not name.startswith(("display/", "cli/", "node/in_job/")):
            assert "print" not in [getattr(call, "id", None) for call in calls], name


def test_a_visit_ships_only_what_it_needs():
    assert "ddplaunch.node.core.head" in bundle.needs("ddplaunch.node.supervisor.start")
    assert not [
        name for name in bundle.needs("ddplaunch.node.shell.commands") if "supervisor" in name
    ]


def test_every_name_of_the_api_is_there():
    assert all(getattr(ddplaunch, name) for name in ddplaunch.__all__)
    assert sorted(ddplaunch.__all__) == sorted(
        n for names in ddplaunch._HOMES.values() for n in names
    )


def run(*args, cwd=None):
    command = [sys.executable, "-X", "importtime", "-m", "ddplaunch", *args]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


def test_help_and_plan_stay_light_and_plan_takes_overrides_and_arguments(tmp_path):
    assert "pydantic" not in run("--help").stderr
    (tmp_path / "cluster.yaml").write_text("nodes: ['me@a.invalid:2222', b.invalid]\nrun: t.py\n")
    result = run(
        "plan", "--json", "--set", "gpus=2", "--set", "env.A=$B", "--", "--x", "1", cwd=tmp_path
    )
    assert "paramiko" not in result.stderr
    node = json.loads(result.stdout)["nodes"][0]
    fields = [node[key] for key in ("host", "user", "ssh_port", "procs", "env", "worker")]
    assert fields == ["a.invalid", "me", 2222, 2, {"A": "$B"}, ["python", "-u", "t.py", "--x", "1"]]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["up", "missing.yaml"], "missing.yaml"),
        (["up"], "no `run`"),
        (["up", "--set", "run=t.py", "--skip-check", "nope"], "no check named nope"),
        (["status", "--", "x"], "nothing after"),
        (["exec"], "after `--`"),
        (["sync"], "no `sync`"),
        (["rerun"], "no record"),
    ],
)
def test_bad_usage_gets_exit_2_and_the_cause(tmp_path, args, words):
    (tmp_path / "cluster.yaml").write_text("nodes: local\n")
    result = run(*args, cwd=tmp_path)
    assert (result.returncode, words in result.stderr, "Traceback" in result.stderr) == (
        2,
        True,
        False,
    )


def test_the_command_reference_names_every_command_and_option():
    from ddplaunch.cli import ddplaunch as cli

    reference = (PACKAGE.parent / "docs/commands.md").read_text()
    for name, command in cli.commands.items():
        assert f"`{name}" in reference
        assert "ddplaunch " in command.epilog
        options = [p.opts for p in command.params if p.opts[0].startswith("-")]
        assert not [opts for opts in options if not any(opt in reference for opt in opts)]
