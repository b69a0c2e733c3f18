"""Warm against cold, where tests/differential has no torchrun to compare with or does not go:
old releases of torch, rare kinds of entry, every way to fail, and a stop.
"""

import json
import signal
import sys
from pathlib import Path

import pytest

from tests.node.in_job.endings import ENDINGS
from tests.support.cluster import CHECKOUT, wait_until

OLD_PYTHONS = [
    pytest.param(str(CHECKOUT / f".venv-torch-{old}/bin/python"), id=old, marks=pytest.mark.slow)
    for old in ("1.12.1", "1.8.1")
]
ARGUMENTS = ["--train", "", "a b", "é$HOME", "-m", "x.y"]


def both_ways(project, run, **keys):
    jobs = [project.up(run, start=start, **keys).finish() for start in ("cold", "warm")]
    for job in jobs:
        job.seen = [json.loads(out.splitlines()[0]) for _, out in sorted(job.out.items())]
    cold, warm = jobs
    assert not warm.cold
    assert warm.seen[0]["dynamo came early"] == (keys["python"] == sys.executable)
    assert all(rank["forked"] for rank in warm.seen)
    assert not any(rank["forked"] for rank in cold.seen)
    return cold, warm


@pytest.fixture(params=[pytest.param(sys.executable, id="current"), *OLD_PYTHONS])
def python(request):
    if not Path(request.param).exists():
        pytest.skip(f"{request.param} is not installed")
    return request.param


@pytest.mark.parametrize("python", OLD_PYTHONS, indirect=True)
def test_a_rank_of_an_old_torch_sees_the_same_but_draws_its_own_numbers(project, python):
    project.write("src/probes.py")
    keys = {"procs": 2, "local_rank_arg": True, "env": {"PYTHONPATH": "/nowhere"}}
    cold, warm = both_ways(project, ["src/probes.py", *ARGUMENTS], python=python, **keys)
    for probe in ("process", "variables", "loaded", "weights"):
        assert warm.seen[0][probe]
        assert [rank[probe] for rank in warm.seen] == [rank[probe] for rank in cold.seen]
    draws = [rank["draws"] for rank in (*cold.seen, *warm.seen)]
    for source in draws[0]:
        assert len({str(rank[source]) for rank in draws}) == 4, source


@pytest.mark.slow
@pytest.mark.parametrize(
    "run", [["-B", "-m", "app.probes", "x"], ["app", "x"], ["-m", "app", "x"]], ids=" ".join
)
def test_other_kinds_of_entry_on_a_node_with_one_rank(project, python, run):
    project.write("app/__main__.py", project.write("app/probes.py").read_text())
    cold, warm = both_ways(project, run, python=python)
    assert warm.seen[0]["process"] == cold.seen[0]["process"]
    warm.seen[0]["variables"].pop("TORCHINDUCTOR_CACHE_DIR", None)  # Set by torch._dynamo.
    assert warm.seen[0]["variables"] == cold.seen[0]["variables"]
    assert warm.err == cold.err


def test_every_way_to_end(project, python):
    project.write("endings.py")

    def ends(start):
        job = project.up("endings.py", start=start, python=python, procs=len(ENDINGS))
        job.shows("waiting")

        def codes():
            found = [rank["code"] for rank in job.run.status().nodes[0].ranks]
            return None not in found[1:] and found

        found = wait_until(codes, 30, 0.1)
        project.write(f"leave-{job.run.id}", "")
        assert not job.finish("failed").cold
        return {n: (found[r], job.out[0, r], job.err[0, r]) for r, n in enumerate(ENDINGS)}

    cold, warm = ends("cold"), ends("warm")
    assert warm == cold
    assert warm["exit(None)"] == (0, "atexit ran\nthe buffer was flushed\n", "")
    assert warm["_exit(4)"] == (4, "", "")
    assert warm["SIGINT"][0] == -signal.SIGINT
    assert warm["segfault"][0] == -signal.SIGSEGV
    assert warm["raises"][2].count("  File ") == 2


def test_stacks_and_the_stop(project, python):
    project.write(
        "wait.py",
        "import signal, sys, time\n"
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(print('saved')))\n"
        "def wait():\n"
        "    print('ready'), time.sleep(100)\n"
        "wait()\n",
    )

    def stacks(start):
        job = project.up("wait.py", start=start, python=python, procs=2)
        job.shows("ready", 2)
        found = job.run.stacks()
        job.run.stop()
        assert list(job.finish("stopped").out.values()) == ["ready\nsaved\n"] * 2
        assert not job.cold
        return found

    cold, warm = stacks("cold"), stacks("warm")
    assert warm == cold
    assert "wait.py" in str(warm)
