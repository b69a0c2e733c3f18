import hashlib
import shutil

import pytest

from ddplaunch.node.facts import entry
from ddplaunch.spec.command import target
from tests.node.facts.test_readers import tree

DECLARES = "parser.add_argument('--local_rank', type=int)"
IN_FUNCTION = f"def parse_args():\n    {DECLARES}\n"


@pytest.mark.parametrize(
    ("run", "kind", "path"),
    [
        ("train.py --x", "python", "train.py"),
        ("-u -X faulthandler -Wignore train.py", "python", "train.py"),
        ("app", "python", "app/__main__.py"),
        ("-m app", "python", "app/__main__.py"),
        ("-um app.fit", "python", "app/fit.py"),
        ("-mtrain", "python", "train.py"),
        ("plain", "python", "plain"),
        ("go.sh", "executable", "go.sh"),
        ("-u go.sh", "python", "go.sh"),
        ("sh -c true", "executable", shutil.which("sh")),
        ("-c pass", "python", None),
        ("", "missing", None),
        ("absent.py", "missing", None),
        ("-m app.absent", "missing", None),
        ("-m", "missing", None),
        ("data", "missing", None),
    ],
)
def test_what_run_starts(tmp_path, run, kind, path):
    names = ["train.py", "app/__main__.py", "app/fit.py", "plain", "go.sh", "data/x"]
    workdir = tree(tmp_path, {name: f"# {name}" for name in names})
    for name in ("go.sh", "train.py"):
        (tmp_path / name).chmod(0o755)
    found = entry.describe(target(run.split()), workdir)["entry"]
    assert (found["kind"], found["path"]) == (kind, path and str(tmp_path / path))
    if path:
        assert found["sha256"] == hashlib.sha256((tmp_path / path).read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ("script", "flag"),
    [
        (DECLARES, "--local_rank"),
        ('group.add_argument(\n  "-l",\n  "--local-rank",\n)', "--local-rank"),
        ("@click.option('--local-rank')\ndef main(): ...", "--local-rank"),
        ("flags.DEFINE_integer('local_rank', 0, '')", "--local_rank"),
        ("add = parser.add_argument\nadd('--local_rank')", "--local_rank"),
        (f"\ufeffif __name__ == '__main__':\n    {DECLARES}", "--local_rank"),
        (f"# {DECLARES}", None),
        (f'"""{DECLARES}"""', None),
        ("print('--local_rank')", None),
        ("parser.add_argument('--x', help='--local_rank')", None),
        ("parser.add_argument('local_rank')", None),
        (f"{DECLARES}\ndef broken(", None),
    ],
)
def test_only_a_declaration_counts(tmp_path, script, flag):
    workdir = tree(tmp_path, {"train.py": script})
    assert entry.describe(target(["train.py"]), workdir)["local_rank_flag"] == flag


@pytest.mark.parametrize(
    ("script", "module", "declared"),
    [
        ("import os, lib.opts", DECLARES, True),
        ("from lib.opts import parse_args", IN_FUNCTION, True),
        ("from lib import (\n  x,  # y\n  opts as o,\n)\no.parse_args()", IN_FUNCTION, True),
        ("from lib.opts import *\nparse_args()", IN_FUNCTION, True),
        ("from lib.opts import load", f"{IN_FUNCTION}def load():\n    parse_args()", True),
        ("def f():\n    import lib.relative", DECLARES, True),
        ("# import lib.opts", DECLARES, False),
        ("import lib", DECLARES, False),
        ("import lib.opts", f"if __name__ == '__main__':\n    {DECLARES}", False),
        ("from lib.opts import x\nparser.parse_args()", IN_FUNCTION, False),
    ],
)
@pytest.mark.parametrize("run", [["train.py"], ["-m", "train"]])
def test_a_declaration_in_an_imported_module(tmp_path, run, script, module, declared):
    files = {"train.py": script, "lib/opts.py": module, "lib/relative.py": "from . import opts"}
    found = entry.describe(target(run), tree(tmp_path, files))
    assert found["local_rank_flag"] == ("--local_rank" if declared else None)
