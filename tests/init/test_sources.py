import shlex
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from ddplaunch.errors import SpecError
from ddplaunch.spec.resolved import Rendezvous

SAMPLES = Path(__file__).parent / "samples"
QUICK = settings(
    max_examples=150, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def shape(spec):
    return [(node.name, node.procs) for node in spec.nodes]


def test_deepspeed_hostfile_with_its_variables(init):
    spec, said = init("--from", SAMPLES / "deepspeed/hostfile")
    assert shape(spec) == [("worker-1", 4), ("worker-2", 4), ("worker-3", 2)]
    assert spec.nodes[0].env == {"NCCL_IB_DISABLE": "1", "NCCL_SOCKET_IFNAME": "eth0"}
    assert spec.pass_env == ("HF_TOKEN",)
    assert "hf_example" not in said + Path("cluster.yaml").read_text()


def test_pasted_ssh_lines(init):
    spec, _ = init("--from", SAMPLES / "ssh.txt")
    assert [(n.user, n.ssh_port) for n in spec.nodes] == [("root", 37692), ("root", 41022)]


def test_a_providers_message_gives_its_ssh_lines_and_not_its_password(init):
    spec, said = init(text="deepspeed is ready.\nLogin: ssh -p 2201 root@h\nPassword:\nhunter2\n")
    assert [(node.host, node.ssh_port) for node in spec.nodes] == [("h", 2201)]
    assert "hunter2" not in said + Path("cluster.yaml").read_text()
    assert spec.sync.exclude == ("/input",)


@pytest.mark.parametrize(
    "text",
    [
        "Use ssh to log in.\nssh -p 1 root@h -L 80:localhost:80\nThen run ssh -p 2 root@h.",
        'Try "ssh root@h -p 1" or `ssh -p 2 root@h`, and then ssh in.',
        "ssh -p 1 root@h  (password: hunter2)\nsshpass -p hunter2 ssh -p 2 root@h",
        "ssh -p 1 root@h\nhunter2\nssh -p 2 root@h\nhunter3",
        "ssh access is on\n| a | ssh -p 1 root@h | hunter2 |\n| b | ssh -p 2 root@h | hunter2 |",
        "登录指令\uff1assh -p 1 root@h\n密码\uff1ahunter2\n登录指令\uff1assh -p 2 root@h",
        "ssh -p 1 root@h\nssh -o 'ProxyCommand=ssh -W %h:%p me@gate' -p 2 root@h",
    ],
)
def test_no_login_in_a_message_is_missed(init, text):
    spec, said = init(text=text)
    assert [(node.host, node.ssh_port) for node in spec.nodes] == [("h", 1), ("h", 2)]
    assert "hunter" not in said + Path("cluster.yaml").read_text()


def test_hosts_may_stand_among_ssh_lines(init):
    assert [node.name for node in init(text="ssh a\nb\nc\nssh me@d")[0].nodes] == [*"abcd"]


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["-H", "a:4,b:2"], None),
        (["a:4,b:2"], None),
        ([], "-H a:4, b:2"),
        ([], "a:4\nb:2"),
        ([], "a\tslots = 4 max_slots=8 # big\nc slots=0\nb slots=2"),
        ([], "a\na\nb\na\nb\na"),
        ([], "horovodrun -np 6 -H a:4,b:2 python t.py"),
        ([], "mpirun --allow-run-as-root -mca btl ^openib -np 6 --host a:4,b:2 python t.py"),
    ],
)
def test_slots_are_not_ports(init, arguments, text):
    spec, _ = init(*arguments, text=text)
    assert shape(spec) == [("a", 4), ("b", 2)]
    assert [node.ssh_port for node in spec.nodes] == [None, None]


def test_ports_are_not_slots(init):
    spec, said = init("a:22", "b:2222", "c:64")
    assert [node.ssh_port for node in spec.nodes] == [22, 2222, 64]
    assert "64 in c:64 was read as the SSH port" in said


def test_accelerate_counts_processes_in_all(init):
    spec, said = init("10.0.0.1", "10.0.0.2", "--from", SAMPLES / "accelerate.yaml")
    assert shape(spec) == [("10.0.0.2", 4), ("10.0.0.1", 4)]
    assert spec.rendezvous == Rendezvous("static", 29555)
    assert spec.nodes[0].env == {"ACCELERATE_MIXED_PRECISION": "bf16"}
    assert "not carried over" not in said


def test_accelerate_json_for_one_machine(init):
    spec, said = init(
        text='{"num_machines": 1, "num_processes": 1, "gpu_ids": "0", "distributed_type": "FSDP",'
        ' "fsdp_config": {"fsdp_version": 2}}'
    )
    assert (shape(spec), spec.nodes[0].gpus) == ([("local", 1)], (0,))
    assert "FSDP` was not" in said
    assert "`fsdp_config` was not" in said


def test_a_launch_script(init):
    spec, _ = init("10.0.0.1", "10.0.0.2", "--from", SAMPLES / "launch.sh")
    assert shape(spec) == [("10.0.0.2", 4), ("10.0.0.1", 4)]
    assert spec.run == ("train.py", "--lr", "1e-4", "--name", "first try")
    assert (spec.local_rank_arg, spec.rendezvous.port) == (True, 29501)
    assert spec.nodes[0].env == {"NCCL_DEBUG": "INFO", "OMP_NUM_THREADS": "8"}
    assert spec.nodes[0].activate.endswith("conda.sh && conda activate torch")


def test_a_torchrun_command(init):
    spec, said = init(
        *("a", "b", "--command"),
        "cd ~/code && CUDA_VISIBLE_DEVICES=2 A='$x' PATH=$PATH:/b nohup torchrun"
        " --nnodes=1:2 --nproc-per-node gpu --max-restarts 3 --rdzv_backend c10d"
        " --rdzv_endpoint b:29400 -m pkg.train --nnodes 9 '${hydra}' > log &",
    )
    node = spec.nodes[0]
    assert (shape(spec), node.gpus) == ([("b", "auto"), ("a", "auto")], (2,))
    assert (node.env, node.workdir, spec.sync) == ({"A": "$$x", "PATH": "$PATH:/b"}, "~/code", None)
    assert spec.run == ("-m", "pkg.train", "--nnodes", "9", "${hydra}")
    assert (spec.min_nodes, spec.restarts, spec.rendezvous) == (1, 3, Rendezvous("c10d", 29400))
    assert "output is not redirected" in said
    assert "hydra" not in said


def test_a_scripts_secret_is_written_nowhere(init):
    spec, said = init("a", text="export API_KEY=hunter2\ntorchrun t.py")
    assert (spec.pass_env, spec.run) == (("API_KEY",), ("t.py",))
    assert "hunter2" not in said + Path("cluster.yaml").read_text()


def test_one_command_for_each_node(init):
    line = "torchrun --nnodes 2 --node_rank {} --nproc_per_node {} t.py\n"
    spec, _ = init("a", "b", text=line.format(1, 4) + line.format(0, 1))
    assert shape(spec) == [("a", 1), ("b", 4)]


def test_a_deepspeed_command_brings_its_hostfile(init):
    hostfile = shlex.quote(str(SAMPLES / "deepspeed/hostfile"))
    spec, _ = init(text=f"deepspeed -H {hostfile} --num_gpus 2 t.py --deepspeed ds.json")
    assert shape(spec) == [("worker-1", 2), ("worker-2", 2), ("worker-3", 2)]
    assert (spec.run, spec.local_rank_arg) == (("t.py", "--deepspeed", "ds.json"), True)


@pytest.mark.parametrize("port", [22, 2222])
def test_an_ssh_port_is_not_taken_for_the_rendezvous(init, port):
    spec, said = init(f"a:{port}", text=f"torchrun --master_port={port} t.py")
    assert spec.rendezvous.port == "auto"
    assert "free" in said


def test_a_slurm_allocation(init, project, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_NODELIST", "gpu[01-02,07],big")
    spec, _ = init()
    assert [node.name for node in spec.nodes] == ["gpu01", "gpu02", "gpu07", "big"]
    assert (spec.nodes[0].workdir, spec.sync) == (str(project), None)
    assert shape(init("other")[0]) == [("other", "auto")]


@pytest.mark.parametrize(
    "sample", ["deepspeed/hostfile", "ssh.txt", "horovod.txt", "accelerate.yaml", "launch.sh"]
)
def test_how_a_file_was_saved_changes_nothing(init, sample):
    clean = (SAMPLES / sample).read_text()
    spaced = "".join(f"  {line}  \r\n" for line in clean.splitlines())
    saved = f"\ufeff# don't use torchrun here\r\n\r\n{spaced}\r\n"
    assert init("x", "y", text=saved)[0] == init("x", "y", text=clean)[0]
    Path("wide").write_text(clean, "utf-16")
    assert init("x", "y", "--from", "wide")[0] == init("x", "y", text=clean)[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a slots=4\nb slots=four\nc d", r"input:2: `slots` cannot be 'four'.*\ninput:3: "),
        ("# nothing", "empty"),
        ("ssh root@a -F config", "uses `-F`"),
        ("g[1-999999999]", "more than 4,096"),
        ("a\n\x1b[1mb", "input:2: .*colour code"),
        ("torchrun t.py", "No host"),
        ("torchrun --nnodes 2", "nothing to run"),
        ("accelerate launch --num_machines 1 --num_processes x t.py", "whole number"),
        ("horovodrun -np 3 --nnodes 2 --hostfile two t.py", "do not divide"),
    ],
)
def test_bad_input_is_explained_and_nothing_is_written(init, text, message):
    Path("two").write_text("a\nb\n")
    with pytest.raises(SpecError, match=message):
        init(text=text)
    assert not Path("cluster.yaml").exists()


@seed(1)
@QUICK
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0`"), max_size=12))
def test_any_argument_and_value_survive(init, text):
    quoted = shlex.quote(text)
    spec, _ = init("a", "--command", f"A={quoted} torchrun t.py {quoted}")
    assert spec.run == ("t.py", text)
    assert spec.nodes[0].env == {"A": text.replace("$", "$$")}


PIECES = [
    *("torchrun", "deepspeed", "accelerate launch", "mpirun", "ssh", "export", "cd", "source"),
    *("-H", "-x", "-m", "--nnodes", "--hostfile", "--rdzv_endpoint", "num_processes:", "slots=2"),
    *("\nrun:", "\ntype: task\ncommands:", "\nenvs:", "\nsetup:", "[", "]", "srun", "#!/bin/sh\n"),
    *("a", "a:4", "0", "t.py", "A=1", "A=", "$A", "~x", "''", "'", ",", "#", "\n", "\\", ">", "&&"),
]


@seed(2)
@QUICK
@given(st.lists(st.sampled_from(PIECES), max_size=8))
def test_any_file_gives_a_spec_or_is_explained(init, pieces):
    try:
        assert init("h", text=" ".join(pieces))[0].nodes
    except SpecError as error:
        assert all(
            problem.fix and "cluster.yaml" not in problem.where for problem in error.problems
        )
