"""Stock scripts, on hosts that share no files, end with the weights of an undisturbed run."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.recovery import Training

SCRIPTS = Path(__file__).with_name("resume")
SAVE_EVERY, STEPS = 4, 32  # In each of the scripts.


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("script", "needs", "checkpoints", "torn_save"),
    [
        ("tutorial", "torch", "snapshot.pt", 1),
        slow("with_trainer", "transformers", "out/", 2),
        slow("with_lightning", "lightning", "out/", 2),
        slow("with_fsdp", "torch", "out/", 3),
    ],
)
def test_a_stock_script_resumes_after_each_fault(cluster, script, needs, checkpoints, torn_save):
    if not find_spec(needs):
        pytest.skip(f"{needs} is missing: `scripts/test --all` installs it")
    job = Training(cluster, spares=2)
    for name in (f"{script}.py", "witness.py"):
        for workdir in (".", "undisturbed"):
            job.write(f"{workdir}/{name}", (SCRIPTS / name).read_text())
    job.start(run=f"{script}.py", start="warm", workdir="undisturbed", spares=[])
    undisturbed = job.weights()

    def train(attempt, saved):
        """To the middle of the steps that follow that save, and until the save is safe."""
        job.write("until", str(saved + 2))
        job.reach(attempt, saved + 2)
        files = (file for host in job.living for file in saved_files(host, checkpoints))
        job.await_safe(since=max(file.stat().st_ctime for file in files))

    job.write("until", "0")
    job.start(run=f"{script}.py", start="warm", checkpoints=checkpoints, restarts=4)
    train(0, saved=12)
    job.hosts[0].write("tear", str(torn_save))
    job.write("until", str(12 + SAVE_EVERY))
    assert job.first_step(1) == 12, job.up.err
    assert not (job.hosts[0].home / "tear").exists()

    train(1, saved=16)
    job.kill_rank(1, rank=1)
    assert job.first_step(2) == 16, job.up.err

    train(2, saved=20)
    job.power_off(job.host_of(2, rank=1))
    assert job.first_step(3) == 20, job.up.err

    train(3, saved=24)
    job.power_off(job.hosts[0])
    assert job.first_step(4) == 24, job.up.err
    assert "the head, gpu1, was lost" in job.up.err

    job.write("until", str(STEPS))
    assert job.weights() == undisturbed


def saved_files(host, checkpoints):
    path = host.home / checkpoints
    return [file for file in (path, *path.rglob("*")) if file.is_file()]
