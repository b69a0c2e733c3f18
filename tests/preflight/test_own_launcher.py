import sys

import pytest

import ddplaunch
from ddplaunch.preflight.checks.own_launcher import only_starts_torchrun

USUAL = r"""#!/bin/bash
# Not: python train.py
set -euo pipefail
cd "$(dirname "$0")" || exit 1
source .venv/bin/activate && conda activate torch
export OMP_NUM_THREADS=1
GPUS=${GPUS:-8}
mkdir -p logs
CUDA_LAUNCH_BLOCKING=0 torchrun --standalone \
    --nproc_per_node "$GPUS" train.py "$@" 2>&1 | tee logs/train.log
"""


@pytest.mark.parametrize(
    "script",
    [
        USUAL,
        "torchrun train.py",
        "exec .venv/bin/torchrun --nproc-per-node=$N $ROOT/train.py --nnodes 2",
        "torchrun --nnodes=1 -m app.train",
        "python -m torch.distributed.run --standalone train.py",
        "python3 -u -m torch.distributed.launch --use_env train.py",
        "torchrun pretrain.py && torchrun tune.py",
    ],
)
def test_a_script_that_plainly_starts_one_nodes_torchrun(script):
    assert only_starts_torchrun(script)


@pytest.mark.parametrize(
    "script",
    [
        "",
        "# torchrun --standalone train.py\npython train.py",
        "# torchrun --standalone train.py",
        "echo torchrun train.py",
        "torchrun --standalone prepare.py\npython train.py",
        "LOSS=$(python train.py)\ntorchrun evaluate.py",
        "conda run python train.py\ntorchrun evaluate.py",
        "./train\ntorchrun evaluate.py",
        "torchrun --nnodes 2 train.py",
        "torchrun --nnode=2 train.py",
        'N=1\ntorchrun --standalone "--nnodes=$N" train.py',
        "torchrun --nnodes ${N:-1} train.py",
        "torchrun $OPTIONS train.py",
        'torchrun --nproc_per_node 8 "${OPTIONS[@]}" train.py',
        'torchrun "$@"',
        "export PET_NNODES=2\ntorchrun train.py",
        'if [ -z "$RANK" ]; then\n  torchrun --no_python "$0"\nfi',
        '[ "$RANK" = 0 ] && torchrun train.py',
        "cat <<EOF\ntorchrun train.py\nEOF",
        "torchrun train.py 'never closed",
        "python -m",
    ],
)
def test_any_doubt_lets_a_script_pass(script):
    assert not only_starts_torchrun(script)


@pytest.mark.skipif(sys.platform != "linux", reason="nodes run Linux")
@pytest.mark.parametrize(
    ("run", "procs", "skip", "launch"),
    [
        ("./train.sh --lr 1", 2, [], "./train.sh --lr 1"),
        ("bash -e train.sh", 2, [], "bash -e train.sh"),
        ("./train.sh '$a: b'", 2, [], "'./train.sh ''$a: b'''"),
        ("./train.sh", 1, [], None),
        ("./train.sh", 2, ["own-launcher"], None),
        ("bash -c true", 2, [], None),
        ("true train.sh", 2, [], None),
    ],
)
def test_check_refuses_it_for_several_ranks(tmp_path, monkeypatch, run, procs, skip, launch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "train.sh").write_text(f"{USUAL}export TOKEN=hunter2")
    (tmp_path / "train.sh").chmod(0o755)
    keys = {"nodes": "local", "python": sys.executable, "gpus": 0, "procs": procs}
    checked = ddplaunch.check(ddplaunch.build_spec(tmp_path, run=run, **keys), skip)
    errors = [problem for problem in checked.problems if not problem.warning]
    assert [problem.check for problem in errors] == ["own-launcher"] * bool(launch)
    assert all(f"`launch: {launch}`" in problem.fix for problem in errors)
    assert "hunter2" not in repr(checked.survey)
