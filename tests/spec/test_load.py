import subprocess
import sys
from pathlib import Path

import pytest

from ddplaunch.errors import SpecError
from ddplaunch.spec.command import with_arguments
from ddplaunch.spec.load import build_spec
from ddplaunch.spec.resolved import Node, Rendezvous, Spec, Sync

CLEAN = "nodes:\n  - a\n  - host: b\n    gpus: 2\nrun: é.py --x 1\ninfiniband: on\n"


def test_only_nodes_is_required(load, tmp_path):
    assert load("nodes: a") == Spec("c", str(tmp_path), (Node("a", "a"),))


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace(": ", " :   "),
        CLEAN.replace("on\n", "Yes\n"),
        CLEAN.replace("gpus: 2", "<<: [{gpus: '2 '}, {gpus: 3, host: c}]"),
        CLEAN + "key:\nuser: null\nsync: ~\nenv:\nspares:\nhang_timeout: Off\n",
        f"---\n{CLEAN}---\n",
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
    ],
)
def test_a_file_as_people_save_it_is_the_clean_one(load, saved):
    assert load(saved) == load(CLEAN)


@pytest.mark.parametrize("typed", ["on", "NO", "010", "1e-4", "1.10", "12:30", "~", "null", "$X"])
def test_scalars_reach_the_job_as_typed(load, typed):
    spec = load(f"nodes: a\nenv:\n  A: {typed}\nrun:\n- t.py\n- {typed}\n")
    assert (spec.nodes[0].env, spec.run) == ({"A": typed}, ("t.py", typed))


def test_a_nodes_own_value_wins_and_env_is_merged(load):
    a, b, c = load(
        "nodes: [a, &own {host: 'me@b:2', gpus: 1, jump: '', env: {B: own}}, {<<: *own, host: c}]\n"
        "user: all\nssh_port: 9\ngpus: 4\njump: j\nenv: {A: all, B: all}\n"
    ).nodes
    assert (a.user, a.ssh_port, a.gpus, a.jump, a.env["B"]) == ("all", 9, 4, "j", "all")
    assert (b.user, b.ssh_port, b.gpus, b.jump) == ("me", 2, 1, None)
    assert b.env == c.env == {"A": "all", "B": "own"}


def test_local_paths_are_absolute_and_a_nodes_are_not(load, tmp_path):
    spec = load("nodes: [a, local]\nkey: keys/k\nworkdir: w\nsync: {from: ~/src, exclude: d/}")
    assert [(node.key, node.workdir) for node in spec.nodes] == [
        (f"{tmp_path}/keys/k", "w"),
        (None, f"{tmp_path}/w"),
    ]
    assert spec.sync == Sync("/home/me/src", ("d/",))
    assert load("nodes: local").nodes[0].workdir == str(tmp_path)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("gpus: 0", 0),
        ("gpus: 010", 10),
        ("gpus: [0]", (0,)),
        ("gpus: 3, 1", (3, 1)),
        ("gpus: 0-2,5", (0, 1, 2, 5)),
        ("gpus: All", "auto"),
        ("infiniband: false", "off"),
        ("interface: 10.65.0.7/16", "10.65.0.0/16"),
        ("workdir: ~", "~"),
        ("workdir: ${HOME}/x", "~/x"),
        ("key: $HOME/k", "/home/me/k"),
        ("stop_grace: 1h 30m", 5400),
        ("stop_grace: 500ms", 0.5),
        ("stop_grace: 0", 0),
        ("node_timeout: 2 min", 120),
        ("hang_timeout: 1.5", 1.5),
        ("local_rank_arg: No", False),
        ("rendezvous: c10d", Rendezvous("c10d")),
        ("rendezvous: {port: 22}", Rendezvous(port=22)),
        ("pass_env: A, B_*", ("A", "B_*")),
        ("restart_args: --resume 'a b'", ("--resume", "a b")),
        ("sync: off", None),
        ("name: 👩‍🔬 run", "👩‍🔬 run"),
    ],
)
def test_values(load, line, expected):
    spec, key = load(f"nodes: a\n{line}"), line.partition(":")[0]
    assert getattr(spec if hasattr(spec, key) else spec.nodes[0], key) == expected


def test_the_steps_of_a_list_stop_at_the_first_failure(load):
    code = load("nodes: a\nsetup: ['X=1 # note', 'echo $X', 'false', 'false || echo late']")
    done = subprocess.run(["sh", "-c", code.nodes[0].setup], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "1\n")


@pytest.mark.parametrize(
    ("run", "words"),
    [
        ("python t.py --a 'b c' \"d\\$\" e\\ f ''", ["t.py", "--a", "b c", "d$", "e f", ""]),
        ("python3 -u -O -W ignore t.py -u", ["-O", "-W", "ignore", "t.py", "-u"]),
        ("python -um pkg.train -m", ["-m", "pkg.train", "-m"]),
        ("-mpkg x", ["-m", "pkg", "x"]),
        ("t.py '>' a='&&' ${now:%H} $HOME a#b", ["t.py", ">", "a=&&", "${now:%H}", "$HOME", "a#b"]),
        ("t.py \\\n    --a 1", ["t.py", "--a", "1"]),
        ("|\n  t.py \\\n    --a 1  # why\n    b=2\n", ["t.py", "--a", "1", "b=2"]),
        ("[python, t.py, 'a b', '|']", ["t.py", "a b", "|"]),
    ],
)
def test_run(load, run, words):
    assert load(f"nodes: a\nrun: {run}", args=["$x y", ">"]).run == (*words, "$x y", ">")


def test_overrides(load):
    spec = load(
        "nodes: [a, b]\nsync: src\nworkdir: w\nkey: k",
        *("env.X=[1]=2", "env.Y=", "rendezvous.port=29500", "nodes.0.gpus=2", "gpus=[0,1]"),
        *("sync.exclude=[d/]", "key=", "run=t.py --a 'b: c'", "setup=[ -e x ] || make"),
    )
    assert [node.gpus for node in spec.nodes] == [2, (0, 1)]
    assert spec.nodes[1].env == {"X": "[1]=2", "Y": ""}
    assert (spec.nodes[1].key, spec.nodes[1].setup) == (None, "[ -e x ] || make")
    assert (spec.rendezvous.port, spec.run) == (29500, ("t.py", "--a", "b: c"))
    assert spec.sync == Sync(f"{spec.folder}/src", ("d/",))
    assert [node.name for node in load("", "nodes=g[1-2],x").nodes] == ["g1", "g2", "x"]


def test_python_values_give_the_same_spec_as_the_file(load, tmp_path):
    built = build_spec(
        tmp_path,
        name="c",
        nodes=("a", {"host": "b", "gpus": range(2)}),
        run=[Path("t.py"), "--n", 3],
        env={"A": 1},
        infiniband=False,
        stop_grace=0.5,
        key=None,
    )
    assert built == load(
        "{nodes: [a, {host: b, gpus: [0, 1]}], run: t.py --n 3, env: {A: 1}, infiniband: off,"
        " stop_grace: 0.5s}"
    )
    with pytest.raises(SpecError, match=r"nodes\.0\.gpu: .*Did you mean `gpus`"):
        build_spec(nodes=[{"host": "a", "gpu": 1}])


def test_the_resolved_spec_needs_no_pydantic():
    code = "import sys, ddplaunch.spec.resolved; sys.exit('pydantic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("code", "given"),
    [
        ("bash t.sh a  # note", 'bash t.sh a "$@"'),
        ("A=1 ./t.sh \\\n  'x | y'\n", "A=1 ./t.sh \\\n  'x | y' \"$@\""),
        ('bash t.sh "$@" | tee log', 'bash t.sh "$@" | tee log'),
    ],
)
def test_launch_takes_arguments(load, code, given):
    spec = load("nodes: a", f"launch={code}", args=["--lr", "1"])
    assert (with_arguments(spec.launch), spec.launch_args) == (given, ("--lr", "1"))


def test_arguments_never_go_to_another_command_of_launch(load, refused):
    text = "nodes: a\nlaunch: bash t.sh | tee log\n"
    with pytest.raises(SpecError, match="has no place in `launch`"):
        load(text, args=["data.txt"])
    assert "`restart_args` has no place" in refused(text + "restart_args: --resume")[0]
    assert "has both" in refused(text + "run: t.py")[0]
