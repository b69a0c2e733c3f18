"""Make each error with a real torchrun and gloo on loopback, and explain its real log."""

import io
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ddplaunch.diagnosis.explain import explain
from ddplaunch.diagnosis.stacks import RankStack, fold_stacks
from tests.support.cluster import CHECKOUT

JOB = Path(__file__).with_name("failing_job.py")
OLD_PYTHON = CHECKOUT / ".venv-torch-1.12.1/bin/python"
ENV = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


@pytest.fixture(params=[sys.executable, OLD_PYTHON], ids=["current", "1.12"])
def python(request):
    if not Path(request.param).exists():
        pytest.skip("torch 1.12 is not installed")
    return request.param


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def torchrun(python, *arguments, port=None, flags=()):
    return subprocess.Popen(
        [
            *(python, "-m", "torch.distributed.run", "--nproc_per_node=2", "--max_restarts=0"),
            *("--monitor_interval=0.2", "--master_addr=127.0.0.1"),
            *(f"--master_port={port or free_port()}", *flags, JOB, *arguments),
        ],
        env=ENV,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def explained(job):
    with job:
        try:
            log = job.communicate(timeout=150)[0]
        finally:
            job.terminate()
    print(log.decode(errors="replace"))
    return explain(io.BytesIO(log))


def test_a_scripts_own_exception_is_shown_without_a_guess():
    result = explained(torchrun(sys.executable, "own"))
    assert result.failed and result.cause is None
    assert result.last_lines[-1].endswith("ValueError: label 12 is not a class")


@pytest.mark.slow
def test_a_job_that_succeeds_gets_no_diagnosis(python):
    job = torchrun(python, "none")
    assert not explained(job).failed
    assert job.returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("interface", "no-such-interface"),
        ("absent", "rank-never-came"),
        ("uninitialised", "process-group-missing"),
        ("unused", "unused-parameters"),
        ("models", "models-differ"),
        ("late", "collective-timeout"),
        ("leaves", "peer-died"),
        ("kill", "killed"),
        ("segfault", "segmentation-fault"),
        ("hangup", "terminal-closed"),
        ("disk", "disk-full"),
        ("sizes", "sizes-differ"),
    ],
)
def test_a_real_fault_is_explained(python, fault, cause):
    assert explained(torchrun(python, fault)).cause.id == cause


@pytest.mark.slow
def test_a_port_that_is_taken_is_explained(python):
    with socket.create_server(("127.0.0.1", 0)) as server:
        job = torchrun(python, "none", port=server.getsockname()[1])
        assert explained(job).cause.id == "port-in-use"


@pytest.mark.slow
@pytest.mark.parametrize(("node", "cause"), [(0, "rendezvous-timeout"), (1, "head-unreachable")])
def test_a_node_that_is_alone_is_explained(python, node, cause):
    if (python, node) == (OLD_PYTHON, 0):
        pytest.skip("the head of torch 1.12 waits for minutes, whatever its time-out")
    flags = ["--nnodes=2", f"--node_rank={node}", "--rdzv_conf=timeout=2"]
    assert explained(torchrun(python, "none", flags=flags)).cause.id == cause


@pytest.mark.slow
def test_a_real_hang_is_folded(python, tmp_path):
    dumps = [tmp_path / "0", tmp_path / "1"]
    with torchrun(python, "hang", tmp_path) as job:
        try:
            while not all(d.exists() and "in <module>" in d.read_text() for d in dumps):
                assert job.poll() is None
                time.sleep(0.1)
        finally:
            job.terminate()
    stacks = [RankStack(rank, "a", "running", dump.read_text()) for rank, dump in enumerate(dumps)]
    assert [group.summary.split(":")[0] for group in fold_stacks(stacks)] == [
        "rank 1 on a is in load_batch at failing_job.py",
        "rank 0 waits in all_reduce at failing_job.py",
    ]
