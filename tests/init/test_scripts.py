"""What `init` keeps as `launch` is run here by bash, with launchers that print their arguments."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from ddplaunch.errors import SpecError
from ddplaunch.spec.command import with_arguments

SAMPLES = Path(__file__).parent / "samples"
SECOND_NODE = {"NNODES": "2", "NODE_RANK": "1", "NPROC_PER_NODE": "4", "MASTER_ADDR": "10.0.0.1"}
TORCHRUN = "torchrun --nnodes=2 --node_rank=1 --master_addr=10.0.0.1 --nproc_per_node=4"


@pytest.fixture
def calls(tmp_path):
    """The commands that a spec's `launch` starts on the second of two nodes."""
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("torchrun", "accelerate", "python"):
        (programs / name).write_text(f'#!/bin/sh\necho {name} "$@"\n')
        (programs / name).chmod(0o755)

    def calls(spec, *arguments):
        env = {**SECOND_NODE, **spec.nodes[0].env, "PATH": f"{programs}:{os.defpath}"}
        command = ["bash", "-c", with_arguments(spec.launch), "launch", *arguments]
        env["DDPLAUNCH_RUN"] = "a-run"
        return subprocess.check_output(command, env=env, text=True, timeout=60).splitlines()

    return calls


@pytest.mark.parametrize(
    ("name", "procs", "endings"),
    [
        ("megatron.sh", "auto", ["--num-layers 12 --global-batch-size 32 --save x"]),
        ("torchtitan.sh", "auto", ["--job.config_file ./configs/debug.toml x 2"]),
        ("nanochat.sh", 8, ["-n 240", "--depth=20", "chat.sft", "chat.report"]),
        ("openmmlab.sh", "auto", ["my tools/train.py x --launcher pytorch"]),
    ],
)
def test_a_projects_script_is_run_where_it_is(init, calls, name, procs, endings):
    Path("my tools").mkdir()
    spec, _ = init("a", "b", "--from", shutil.copy(SAMPLES / name, "my tools"))
    assert (spec.launch, spec.run, spec.nodes[0].procs) == (f"bash 'my tools/{name}'", (), procs)
    started = calls(spec, "x", "2")
    assert [line[-len(end) :] for line, end in zip(started, endings, strict=True)] == endings


@pytest.mark.parametrize(
    "text",
    [
        'ARGS=(--nproc_per_node 8)\ntorchrun "${ARGS[@]}" train.py',
        "train() {\n  torchrun t.py\n}\ntrain",
        "if [ -d data ]; then\n  export A=1\nfi\ntorchrun t.py",
        "torchrun t.py --out $(date +%F)",
        "torchrun t.py --out `date`",
        "torchrun t.py data/*.bin",
        "torchrun t.py ~/data",
        "torchrun t.py < answers",
        "torchrun t.py | grep loss",
        "torchrun t.py\ntorchrun t.py",
        "torchrun --nnodes 2 t.py\ntorchrun --nnodes 2 t.py",
        "torchrun t.py && aws s3 sync out s3://b",
        "torchrun t.py\nsource after.sh",
        "python prepare.py\ntorchrun t.py",
        "cd src\ntorchrun t.py",
        "source env/bin/activate\ncd /src\ntorchrun t.py",
        "export A=1\nexport B=$A/b\ntorchrun t.py",
        "export PATH=a:$PATH\nexport PATH=b:$PATH\ntorchrun t.py",
        "export HF_TOKEN=$(cat token)\ntorchrun t.py",
        "uv run torchrun t.py",
        "/opt/env/bin/torchrun t.py",
        "torchrun --rdzv_conf timeout=900 t.py",
        "accelerate launch --use_fsdp t.py",
        "cat > c.yaml <<EOF\nname: it's\nEOF\ntorchrun t.py",
    ],
)
def test_no_part_of_a_script_is_dropped(init, text):
    spec, _ = init("a", text=text)
    assert (spec.launch, spec.run, spec.nodes[0].env) == ("bash input", (), {})
    assert init("a", "--command", text)[0].launch == text


def test_a_script_that_takes_its_nodes_rank_is_given_it(init, calls):
    spec, said = init("a", "b", text='N=2\ntorchrun --nnodes $N --node_rank=$1 t.py "${@:2}"')
    assert calls(spec, "x") == ["torchrun --nnodes 2 --node_rank=1 t.py x"]
    assert "arguments" not in said


def test_a_shebangs_options_are_kept(init):
    assert init("a", text="#!/bin/bash -eu\nls\ntorchrun t.py")[0].launch == "bash -eu input"


@pytest.mark.parametrize(
    ("path", "saved"),
    [
        ("../go.sh", {}),
        ("go.sh", {"newline": "\r\n"}),
        ("go.sh", {"encoding": "utf-16"}),
        ("go.sh", {"encoding": "utf-8-sig"}),
    ],
)
def test_a_file_that_the_nodes_could_not_run_is_copied_in(init, calls, path, saved):
    text = (SAMPLES / "torchtitan.sh").read_text()
    Path(path).write_text(text + "export HF_TOKEN='hunter2'\n", **saved)
    spec, said = init("a", "--from", path)
    assert (spec.launch, spec.pass_env) == (text + 'export HF_TOKEN="$HF_TOKEN"', ("HF_TOKEN",))
    assert "hunter2" not in said + Path("cluster.yaml").read_text()
    assert calls(spec, "x")[0].endswith("debug.toml x")


@pytest.mark.parametrize(
    ("line", "written"),
    [
        ('echo "A_KEY=hunter2" > "b"', 'echo "A_KEY="$A_KEY"" > "b"'),
        ("A_KEY=${A_KEY:-hunter2}", 'A_KEY="$A_KEY"'),
        ("A_KEY='hunter$2'", 'A_KEY="$A_KEY"'),
        ('A_KEY="$(cat key)"', 'A_KEY="$(cat key)"'),
        ("URL=http://$ME:$WORD@h", "URL=http://$ME:$WORD@h"),
    ],
)
def test_only_a_secrets_value_is_taken_out_of_the_code(init, line, written):
    spec, _ = init("a", "--command", f"{line}\ntorchrun t.py")
    assert spec.launch == f"{written}\ntorchrun t.py"


def test_a_slurm_script_runs_without_slurm(init, calls):
    spec, said = init("a", "b", "--from", shutil.copy(SAMPLES / "job.slurm", "."))
    assert calls(spec, "--lr", "1") == [
        "accelerate launch --multi_gpu --num_machines 2 --machine_rank 1"
        " --main_process_ip 10.0.0.1 --main_process_port 20000 train.py --lr 1"
    ]
    assert "SLURM_NTASKS" not in spec.launch
    assert "not set" not in said


@pytest.mark.parametrize(
    "options", ["", "-l -N2 -J test", "--wait=60 --jobid $SLURM_JOB_ID --kill-on-bad-exit"]
)
def test_sruns_options_are_dropped(init, calls, options):
    spec, _ = init("a", text=f"srun {options} bash -c 'torchrun --node_rank $SLURM_PROCID t.py'")
    assert calls(spec) == ["torchrun --node_rank 1 t.py"]


@pytest.mark.parametrize(
    ("command", "env", "gpus"),
    [
        ("llamafactory-cli train sft.yaml", {}, "auto"),
        ("deepspeed t.py --lr $LR", {}, "auto"),
        ("CUDA_VISIBLE_DEVICES=2,3 swift sft --model m", {}, (2, 3)),
        ("tune run --nnodes 1 full_finetune_distributed --config c", {}, "auto"),
        ("bash megatron.sh out", {}, "auto"),
    ],
)
def test_a_projects_own_command(init, command, env, gpus):
    shutil.copy(SAMPLES / "megatron.sh", ".")
    spec, said = init("a", "--command", command)
    assert (spec.launch, spec.nodes[0].env, spec.nodes[0].gpus) == (command, env, gpus)
    assert "torchrun" not in said


@pytest.mark.parametrize("command", ["t.py --with torchrun --fast", "./rank.sh 1"])
def test_what_starts_no_launcher_stays_in_run(init, command):
    Path("rank.sh").write_text("python t.py  # Not under torchrun --standalone\n")
    assert init("a", "--command", command)[0].run == tuple(shlex.split(command))


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("#!/bin/bash\nsrun python t.py", "No torchrun was seen"),
        ("ls\xa0-l\ntorchrun t.py", "no-break space"),
        ("tune run recipe --config c", "Add --nnodes 1"),
        ("torchrun t.py $1", "arguments"),
        ("torchrun t.py $SLURM_ARRAY_TASK_ID", "SLURM_ARRAY_TASK_ID is not set"),
        ("mkdir out\nmpirun -n 2 python t.py", "input:1: The command 'mkdir' was not carried over"),
    ],
)
def test_what_may_not_work_is_named(init, text, warning):
    assert warning in init("a", text=text)[1]


def test_a_script_with_its_own_environment_gets_no_setup(init):
    Path("requirements.txt").touch()
    assert init("a", text="ls\nconda activate x\ntorchrun t.py")[0].nodes[0].setup is None
    assert init("a", text="ls\n. .venv/bin/activate\ntorchrun t.py")[0].nodes[0].setup


@pytest.mark.parametrize("name", ["task.sky.yaml", "task.dstack.yml"])
def test_a_task(init, calls, name):
    spec, said = init("a", "b", "--from", SAMPLES / name)
    assert calls(spec) == [f"{TORCHRUN} train.py --model small"]
    assert spec.nodes[0].env == {"MODEL": "small", "PRICE": "$$5"}
    assert spec.nodes[0].setup.startswith("pip install -r requirements.txt")
    assert spec.pass_env == ("WANDB_ENTITY", "HF_LOGIN")
    assert "hunter2" not in said + Path("cluster.yaml").read_text()
    assert said.count("not carried over") == said.count("`resources` was not") == 1
    assert "set for 2 nodes" in init("a", "--from", SAMPLES / name)[1]


@pytest.mark.parametrize(
    ("text", "image"),
    [
        ("resources: {image_id: 'docker:my/trainer:1.4'}\nrun: torchrun t.py", "my/trainer:1.4"),
        ("type: task\nimage: my/trainer:1.4\ncommands: [torchrun t.py]", "my/trainer:1.4"),
        ("resources: {image_id: ami-0868a20f}\nrun: torchrun t.py", None),
    ],
)
def test_a_tasks_image(init, text, image):
    found = init("a", text=text)[0].nodes[0].image
    assert (found and found.name) == image


def test_a_tasks_workdir_is_synced_and_its_script_is_read(init, calls, project):
    Path("src").mkdir()
    Path("src/go.sh").write_text("torchrun --node_rank $SKYPILOT_NODE_RANK t.py")
    spec, said = init("a", text="workdir: src\nsetup: ls\nrun: bash go.sh\nfile_mounts: {/d: d}")
    os.chdir("src")
    assert (spec.sync.source, calls(spec)) == (f"{project}/src", ["torchrun --node_rank 1 t.py"])
    assert "input:4: `file_mounts` was not carried over" in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nmpirun -n 2 python t.py $LR", r"input:2: .*'\$LR'.*cannot start mpirun"),
        ('CMD="mpirun -np 2 python t.py"\n$CMD', "no plain launch command"),
        ("#!/bin/sh\nfor h in a b; do ssh $h \\\n torchrun t.py; done", "through ssh"),
        ("#!/bin/bash\n", "no command"),
        ("type: service\ncommands: [serve]", "not a SkyPilot task"),
        ("type: task\ncommands: [pip install x]", "`commands` only installs"),
        ("num_nodes: many\nrun: torchrun t.py", "input:1: `num_nodes`"),
        ("envs: {A: [1]}\nrun: torchrun t.py", "input:1: `envs`"),
        ("envs: {A-B: 1}\nrun: torchrun t.py", "input:1: `envs`"),
        ("workdir: gone\nsetup: ls\nrun: torchrun t.py", "input:1: 'gone' is not a folder"),
    ],
)
def test_what_cannot_work_is_refused(init, text, message):
    with pytest.raises(SpecError, match=message):
        init("a", text=text)
    assert not Path("cluster.yaml").exists()
