"""Restarts, stops, and the reasons to start cold that show only on the node."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.support.cluster import wait_until

HOW = "print('warm' if 'DDPLAUNCH_WARM=' in open('/proc/self/environ').read() else 'cold')\n"
FAILS_ON_CUE = f"""\
import os, sys, time
import torch
{HOW}
print(sys.argv[1:], torch.initial_seed(), sep="\\n")
attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
print("ready")
while not os.path.exists("fail-" + attempt):
    time.sleep(0.02)
sys.exit(1 + int(attempt))  # The same failure twice would end the run.
"""


def processes(job, name=None):
    def fits(folder):
        try:
            marked = f"DDPLAUNCH_RUN={job.run.id}".encode() in (folder / "environ").read_bytes()
            return marked and name in (None, (folder / "comm").read_text().strip())
        except OSError:
            return False

    return [int(folder.name) for folder in Path("/proc").glob("[0-9]*") if fits(folder)]


def test_restarts_outlive_the_resident_and_follow_the_code(project):
    project.write("train.py", FAILS_ON_CUE)
    job = project.up("train.py a", restarts=3, restart_args="--resume")
    job.shows("ready")
    residents = processes(job, "ddplaunch-warm")
    project.write("fail-0", "")
    job.shows("ready", 2)
    assert processes(job, "ddplaunch-warm") == residents
    os.kill(*residents, signal.SIGKILL)
    wait_until(lambda: not processes(job, "ddplaunch-warm"))
    project.write("fail-1", "")
    job.shows("ready", 3)
    script = project.write("train.py", HOW)
    project.write("fail-2", "")
    job.finish()
    how, arguments, seeds, *_ = zip(*(job.out[n, 0].splitlines() for n in range(3)), strict=True)
    assert how == ("warm",) * 3
    assert arguments == ("['a']", "['a', '--resume']", "['a', '--resume']")
    assert len(set(seeds)) == 3
    assert job.out[3, 0] == "cold\n"
    assert job.cold == [f"Starting cold on local: {script} has changed since the run began."]
    assert not processes(job)


def test_a_stop_does_not_wait_for_the_import(project):
    project.write("train.py", HOW)
    hook = "import os, time\nif 'DDPLAUNCH_RUN' in os.environ: open('busy', 'w'), time.sleep(170)"
    project.write("site/sitecustomize.py", hook)
    job = project.up("train.py", env={"PYTHONPATH": str(project.folder / "site")})
    wait_until((project.folder / "busy").exists, 30)
    assert job.run.stop().seconds < 30
    assert not job.finish("stopped").out
    assert not processes(job)


def test_the_ranks_die_with_their_supervisor(project):
    project.write("train.py", FAILS_ON_CUE)
    job = project.up("train.py")
    job.shows("ready")
    (fork_server,) = processes(job, "ddplaunch-warm")
    supervisor = Path(f"/proc/{fork_server}/stat").read_text().split()[3]
    os.kill(int(supervisor), signal.SIGKILL)
    job.finish("lost")
    assert not processes(job)


@pytest.mark.parametrize(
    ("hook", "reason"),
    [
        ("os.getenv('RANK')", "the start-up reads RANK, which torchrun sets for each rank"),
        (
            "threading.Thread(target=threading.Event().wait, daemon=True).start()",
            "a thread is running after the import of torch",
        ),
        ("log = open('/dev/zero')", "importing torch leaves /dev/zero open"),
    ],
)
def test_a_start_up_that_cannot_be_shared(project, hook, reason):
    project.write("train.py", HOW)
    project.write("site/sitecustomize.py", f"import os, threading\n{hook}")
    job = project.up("train.py", procs=2, env={"PYTHONPATH": str(project.folder / "site")}).finish()
    assert list(job.out.values()) == ["cold\n"] * 2
    assert job.cold == [f"Starting cold on local: {reason}."]


@pytest.mark.slow
@pytest.mark.parametrize("is_fit", [True, False])
def test_dynamo_is_imported_early_if_it_is_fit_to_fork(project, is_fit):
    spoiler = "sys.addaudithook(lambda _, a: a[:1] == ('torch._dynamo',) and os.open('/', 0))"
    project.write("site/sitecustomize.py", "" if is_fit else f"import os, sys\n{spoiler}")
    script = "import torch.optim\nfrom sys import modules\nprint('torch._dynamo' in modules)\n"
    project.write("train.py", script + HOW)
    job = project.up("train.py", env={"PYTHONPATH": str(project.folder / "site")}).finish()
    assert (job.out[0, 0], job.cold) == (f"{is_fit}\nwarm\n", [])


def test_a_local_module_that_shadows_one_of_torchs(project):
    shadow = project.write("pickletools.py", "MINE = 1")
    project.write("train.py", "from pickletools import MINE\n" + HOW)
    job = project.up("train.py").finish()
    assert job.out[0, 0] == "cold\n"
    assert f"{shadow} stands in for a module that torch imports" in job.cold[0]


def test_a_python_that_skips_the_hook_never_runs_the_script_without_a_rank(project):
    wrapper = project.write("python", f'#!/bin/sh\nexec {sys.executable} -E "$@"\n')
    wrapper.chmod(0o755)
    project.write("train.py", "import os\nopen('ran', 'a').write(os.getenv('RANK', 'none'))")
    job = project.up("train.py", python=str(wrapper)).finish()
    assert (project.folder / "ran").read_text() == "0"
    assert job.cold == ["Starting cold on local: python ended before it had imported torch."]


def test_each_rank_shows_the_imports_output_and_a_variable_that_came_too_late(project):
    project.write("site/sitecustomize.py", "import os\nif os.getenv('DDPLAUNCH_RUN'): print('hi')")
    sly = "import os\ngetattr(os, 'envi' + 'ron')['MKL_NUM_THREADS'] = '1'\nimport torch.nn\n"
    project.write("train.py", sly + HOW)
    job = project.up("train.py", procs=2, env={"PYTHONPATH": str(project.folder / "site")}).finish()
    for rank in range(2):
        assert job.out[0, rank] == "hi\nwarm\n"
        assert "MKL_NUM_THREADS was set before `import torch`" in job.err[0, rank]


def test_over_ssh_one_nodes_script_makes_every_node_start_cold(cluster):
    _, second = cluster.host("gpu1"), cluster.host("gpu2")
    script = "import torch.distributed as dist\ndist.init_process_group('gloo')\ndist.barrier()\n"
    cluster.write("train.py", "import settings\n" + script + HOW)
    cluster.write("settings.py", "")
    cluster.spec(run="train.py", start="warm")
    result = cluster.ddplaunch("up")
    assert (result.returncode, result.stdout.count("warm")) == (0, 2), result.stderr
    second.write("settings.py", "import os\nos.environ['OMP_NUM_THREADS'] = '2'\n")
    result = cluster.ddplaunch("up")
    assert (result.returncode, result.stdout.count("cold")) == (0, 2), result.stderr
    assert [line for line in result.stderr.splitlines() if "cold" in line] == [
        "Starting cold: on gpu2, settings.py:2 sets a variable before `import torch`."
    ]
