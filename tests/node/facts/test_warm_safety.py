import pytest

from ddplaunch.node.facts.warm_safety import describe
from ddplaunch.spec.command import target
from tests.node.facts.test_readers import tree

SET = "os.environ['A'] = '1'"
SETS, SEARCH = "sets a variable", "changes how modules are found"


@pytest.fixture
def read(tmp_path, monkeypatch):
    installed = tmp_path / "site-packages"
    installed.mkdir()
    monkeypatch.syspath_prepend(installed)

    def read(files, run=("train.py",)):
        texts = {name: f"import os, sys\n{text}\n" for name, text in files.items()}
        return describe(target(run), tree(tmp_path / "project", texts))

    return read


@pytest.mark.parametrize(
    ("code", "effect"),
    [
        (SET, SETS),
        ("os.environ.setdefault('A', '1')", SETS),
        ("os.environ |= {'A': '1'}", SETS),
        ("del os.environ['A']", SETS),
        ("from os import environ as e; e.update(A='1')", SETS),
        ("e = os.environ", SETS),
        ("os.putenv('A', '1')", SETS),
        ("from dotenv import load_dotenv; load_dotenv()", SETS),
        (f"def f(): {SET}\nf()", SETS),
        (f"def g(): {SET}\ndef f(): g()\nif sys.argv: f()", SETS),
        (f"class C: {SET}", SETS),
        (f"for _ in 'a': {SET}", SETS),
        ("sys.path.insert(0, '..')", SEARCH),
        ("sys.path += ['..']", SEARCH),
        ("sys.modules['numpy'] = None", SEARCH),
        ("import ctypes; ctypes.CDLL('libgomp.so.1')", "loads a library"),
        ("import socket; socket.socket = None", "patches a module"),
        ("setattr(os, 'cpu_count', int)", "patches a module"),
        ("from gevent import monkey; monkey.patch_all()", "patches a module"),
        ("os.sched_setaffinity(0, {0})", "picks its CPUs"),
        ("exec(open('settings').read())", "runs code that cannot be read ahead"),
    ],
)
def test_an_effect_counts_only_before_the_import(read, code, effect):
    before = read({"train.py": f"{code}\nimport torch"})
    assert before["obstacle"] == f"train.py:2 {effect} before `import torch`"
    assert read({"train.py": f"from torch import nn\n{code}"})["obstacle"] is None


@pytest.mark.parametrize(
    "code",
    [
        "x = os.environ['A'], os.environ.get('B'), 'C' in os.environ, dict(os.environ)",
        "print(sys.path, sys.path[0]); import argparse, numpy, json; x = argparse.Namespace()",
        f"def later(): {SET}",
        f"def main():\n import torch\n {SET}\nif __name__ == '__main__': main()\n{SET}",
        f"try: import torch\nexcept ImportError: pass\n{SET}",
    ],
)
def test_harmless_beginnings(read, code):
    assert read({"train.py": f"{code}\nimport torch"})["obstacle"] is None


@pytest.mark.parametrize(
    "code",
    [
        f"if sys.argv: import torch\n{SET}",
        f"from typing import TYPE_CHECKING\nif TYPE_CHECKING: import torch\n{SET}",
        f"def later(): import torch\n{SET}",
        f"def maybe():\n if sys.argv: return\n import torch\nmaybe()\n{SET}",
        f"try: import absent, torch\nexcept ImportError: pass\n{SET}",
        f"@command\ndef main():\n setup()\n import torch\ndef setup(): {SET}\nmain()",
        f"class C:\n def __init__(self): {SET}\nC()",
    ],
)
def test_an_import_that_may_not_have_happened_yet(read, code):
    assert SETS in read({"train.py": f"{code}\nimport torch"})["obstacle"]


@pytest.mark.parametrize(
    ("files", "culprit"),
    [
        ({"lib.py": SET}, "lib.py:2"),
        ({"lib/__init__.py": "from . import a", "lib/a.py": SET}, "lib/a.py:2"),
        ({"lib.py": f"def go(): {SET}", "train.py": "from lib import go as g; g()"}, "lib.py:2"),
        ({"../site-packages/lib/__init__.py": SET}, "lib/__init__.py:2"),
        ({"../site-packages/lib.py": "sys.modules['old'] = os; e = os.environ"}, None),
        ({"lib.py": f"import torch\n{SET}", "train.py": f"import lib\n{SET}"}, None),
        ({"lib.py": f"if __name__ == '__main__': {SET}"}, None),
        ({"lib.py": "import other", "other.py": "import lib"}, None),
    ],
)
def test_imports_are_followed(read, files, culprit):
    found = read({"train.py": "import lib\nimport torch", **files})["obstacle"]
    assert found == (culprit and f"{culprit} {SETS} before `import torch`")


def test_a_modules_package_runs_first(read):
    files = {"app/__init__.py": SET, "app/train.py": "import torch", "train.py": "import torch"}
    assert "app/__init__.py:2" in read(files, ["-m", "app.train"])["obstacle"]
    assert read(files, ["train.py", "-m", "app.train"])["obstacle"] is None


@pytest.mark.parametrize(
    ("code", "needs"),
    [
        ("torch.ones(1)", False),
        ("torch.optim.SGD", True),
        ("os.environ['NCCL_DEBUG'] = 'INFO'; torch.compile", True),
        ("os.environ['TORCHINDUCTOR_CACHE_DIR'] = 'x'; torch.compile", False),
        ("os.environ[name] = 'x'; torch.optim.SGD", False),
        ("os.environ.update(settings); torch.optim.SGD", False),
    ],
)
def test_dynamo_is_imported_early_only_if_it_is_needed_and_can_miss_nothing(read, code, needs):
    assert read({"train.py": f"import torch\n{code}"})["needs_dynamo"] is needs
