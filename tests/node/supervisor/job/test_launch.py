"""`launch`: scripts that start torchrun themselves, in the styles of well-known projects."""

import json
import re
import sys
from pathlib import Path

import pytest

from tests.end_to_end.jobs import venv
from tests.support.cluster import wait_until
from tests.support.stage import Command, Stage

# It does not import torch, so that a stage costs little.
REPORT = """
import json, os, resource, sys
facts = {**os.environ, "argv": sys.argv, "cwd": os.getcwd(), "python": sys.executable}
facts.update(path=sys.path, umask=os.umask(0), stack=resource.getrlimit(resource.RLIMIT_STACK)[0])
print("REPORT", json.dumps(facts))
"""
SUMS = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(total := torch.ones(1))
print("sum", int(total))
dist.destroy_process_group()
"""
NOWHERE = "--nnodes 4 --node_rank 3 --master_addr 192.0.2.1 --master_port 6000"
OURS = {"BASH_ENV", "PYTHON_EXEC", "DDPLAUNCH_LAUNCH", "DDPLAUNCH_BASH_ENV", "EXECIGNORE"}


def launch(cluster, script, *args, hosts=2, options=None, **keys):
    prepare(cluster, script, hosts, options, **keys)
    return cluster.ddplaunch("up", *args, timeout=170)


def prepare(cluster, script, hosts=2, options=None, **keys):
    for number in range(hosts):
        cluster.host(f"gpu{number + 1}", **options or {})
    for name, text in {"report.py": REPORT, "sums.py": SUMS, "train.sh": script}.items():
        cluster.write(name, text)
    cluster.spec(**{"launch": "bash train.sh", **keys})


def reports(done):
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr
    lines = re.findall(r"^\[\S+ (\d+)\] REPORT (.*)$", done.stdout, re.MULTILINE)
    found = [json.loads(text) for _, text in lines]
    assert [seen["RANK"] for seen in found] == [rank for rank, _ in lines]
    return found


def test_stages_span_all_nodes_and_keep_what_the_script_gave_them(cluster):
    script = f"""set -euo pipefail
        echo "given $NNODES $NODE_RANK $NPROC_PER_NODE $MASTER_ADDR ${{MASTER_PORT:+port}}"
        torchrun --standalone --nproc_per_node=1 sums.py
        mkdir -p sub; cp report.py sub; cd sub; umask 027; ulimit -s 4096
        export PYTHONPATH=${{PYTHONPATH:-/default}} FLAVOUR='a b'
        ARGS=({NOWHERE} --nproc_per_node 8)
        torchrun "${{ARGS[@]}}" report.py --text 'x  $$y' "$@"
        echo after
    """
    done = launch(cluster, script, "--", "--lr", "a b;c", procs=2)
    found = reports(done)
    assert sorted(seen["RANK"] for seen in found) == list("0123")
    assert done.stdout.count("] sum 4") == 4
    for seen in found:
        assert seen["argv"] == ["report.py", "--text", "x  $$y", "--lr", "a b;c"]
        assert (seen["WORLD_SIZE"], seen["FLAVOUR"]) == ("4", "a b")
        assert (seen["PYTHONPATH"], seen["umask"], seen["stack"]) == ("/default", 0o27, 4 << 20)
        assert seen["cwd"].endswith("/sub") and not OURS & set(seen)
        assert not any("ddplaunch-" in entry for entry in seen["path"])
    assert f"[gpu2 launch] given 2 1 2 {cluster.hosts[0].address} port" in done.stdout
    assert done.stdout.count("launch] after") == 2
    assert done.stderr.count("replace --nnodes=4 --nproc_per_node=8 --rdzv_endpoint=192.0.2.1") == 1
    assert "succeeded" in done.stderr and "4 ranks on 2 nodes" in done.stderr


OPENMMLAB = f"""PYTHONPATH="$(dirname $0)/..":$PYTHONPATH \\
    python -m torch.distributed.launch {NOWHERE} --nproc_per_node=8 report.py"""


@pytest.mark.parametrize(
    ("script", "path"),
    [
        (OPENMMLAB, "./..:"),
        (f"main() {{ export PYTHONPATH=src; exec torchrun {NOWHERE} report.py; }}; main", "src"),
        ("sh -c 'PYTHONPATH=src torchrun --nproc_per_node=3 report.py'", "src"),
        ("nohup torchrun --standalone report.py &", None),
    ],
    ids=["prefix", "export", "dash", "background"],
)
def test_however_the_script_starts_it(cluster, script, path):
    found = reports(launch(cluster, script, hosts=1, procs=2))
    assert [(seen["WORLD_SIZE"], seen.get("PYTHONPATH")) for seen in found] == [("2", path)] * 2
    flags = sorted(word for seen in found for word in seen["argv"][1:])
    assert flags == (["--local-rank=0", "--local-rank=1"] if script == OPENMMLAB else [])


def test_the_script_activates_an_environment_and_the_login_has_no_torch(cluster):
    script = f"PATH={sys.prefix}/bin:$PATH\nexport PYTHONPATH=\ntorchrun {NOWHERE} report.py"
    (seen,) = reports(launch(cluster, script, hosts=1, env={"PATH": "/usr/bin:/bin"}))
    assert Path(seen["python"]).parent == Path(sys.prefix, "bin")


def test_a_swallowed_failure_restarts_the_script_and_tee_has_every_line(cluster):
    script = 'torchrun --standalone puppet.py "$@" 2>&1 | tee -a train.log\necho went on'
    keys = {"launch": "bash train.sh", "run": None, "restarts": 1, "restart_args": "--resume"}
    stage = Stage(cluster, **keys)
    cluster.write("train.sh", script)
    up = stage.up()
    assert "puppet.py" in cluster.ddplaunch("stacks").stdout
    stage.tell(1, "raise RuntimeError('bad batch')")
    up.shows("ready: attempt 1 of a world of 2 --resume", 2)
    stage.finish()
    assert up.wait() == 0
    assert "Attempt 1 failed: rank 1 on gpu2 raised RuntimeError: bad batch" in up.err
    assert re.findall(r"launch\] (.*)", up.out) == ["went on"] * 2
    shown = re.findall(r"^\[gpu2 1\] (.*)", up.out, re.MULTILINE)
    assert sorted(stage.hosts[1].path("train.log").read_text().splitlines()) == sorted(shown)


def test_a_late_node_is_named_and_down_ends_every_script(cluster):
    script = """trap 'echo cleaned up' EXIT
        if [ $NODE_RANK = 1 ]; then sleep 600; fi
        torchrun report.py
        echo went on"""
    prepare(cluster, script, hang_timeout="1s")
    up = Command(cluster, "up")
    up.shows("Waiting for the script to reach torchrun on gpu2.")
    status = json.loads(cluster.ddplaunch("status", "--json").stdout)
    assert [node["state"] for node in status["nodes"]] == ["waiting", "script"]
    assert cluster.ddplaunch("down").returncode == 0
    assert up.wait() == 130
    assert up.out.count("cleaned up") == 2 and "went on" not in up.out


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("python report.py", "ended without starting torchrun"),
        (
            "python -E -m torch.distributed.run --no_python sleep 600",
            "cannot take over.*Write `run: sleep 600`",
        ),
        (
            "torchrun report.py; [ $NODE_RANK = 1 ] || torchrun sums.py",
            "gpu1 started torchrun for sums.py, but the one on gpu2 ended",
        ),
        (
            "[ $NODE_RANK = 1 ] || torchrun sums.py; torchrun report.py",
            "for sums.py, but the one on gpu2 for report.py",
        ),
        (
            "torchrun report.py; env -i $(which torchrun) --log_dir . --no_python /bin/sleep 600",
            "cannot take over",
        ),
        ("torchrun --no_python sleep 600 & torchrun report.py", "a second torchrun beside"),
    ],
    ids=["none", "uncaught", "one-more", "another", "later-uncaught", "two-at-once"],
)
def test_what_is_not_one_job_across_the_nodes_fails_with_no_restart(cluster, script, words):
    done = launch(cluster, script, restarts=2, checkpoints="none")
    assert done.returncode == 1
    assert re.search(words, done.stderr, re.DOTALL), done.stderr
    assert "Restarting" not in done.stderr


def test_a_script_that_fails_shows_its_last_lines(cluster):
    done = launch(cluster, "echo no data here >&2; exit 7", hosts=1)
    assert done.returncode == 1
    assert "the script on gpu1 exited with code 7\n  │ no data here" in done.stderr


def test_a_missing_script_is_refused(cluster):
    done = launch(cluster, "", hosts=1, launch="bash trian.sh --fast")
    assert done.returncode == 3
    assert "`trian.sh` is not found" in done.stderr


def test_a_cleaned_tmp_does_not_lose_the_next_stage(cluster):
    stage = Stage(cluster, 1, launch=f"torchrun puppet.py; torchrun {NOWHERE} puppet.py", run=None)
    up = stage.up()
    stage.hosts[0].run("rm -r /tmp/ddplaunch-*")
    stage.finish()
    wait_until(lambda: up.out.count("ready") == 2, timeout=60)
    assert up.wait() == 0


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--multi_gpu --num_processes 8", "--cpu", ""])
def test_accelerate(cluster, flags):
    done = launch(cluster, f"accelerate launch {flags} sums.py")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("] sum 2") == 2


@pytest.mark.slow
def test_torch_1_12(cluster):
    script = f"python -m torch.distributed.launch {NOWHERE} sums.py && torchrun sums.py"
    done = launch(cluster, script, options={"venv": venv("1.12.1")}, procs=2)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("] sum 4") == 8


@pytest.mark.slow
def test_deepspeed_and_uv_run(cluster):
    script = f"""set -e
        DS_ACCELERATOR=cpu deepspeed --num_gpus 8 report.py --fast
        PYTHONPATH=src uv run --offline python -m torch.distributed.run {NOWHERE} sums.py
    """
    done = launch(cluster, script, options={"venv": venv("launchers")}, procs=2)
    arguments = sorted(seen["argv"][1:] for seen in reports(done))
    assert arguments == [[f"--local_rank={n}", "--fast"] for n in (0, 0, 1, 1)]
    assert done.stdout.count("] sum 4") == 4


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_ms_swift(cluster):
    script = """set -e
        python tiny_model.py
        swift sft --model tiny --model_type qwen2 --template qwen --dataset chats.jsonl \\
          --tuner_type full --max_steps 2 --use_cpu true --ddp_backend gloo --report_to none \\
          --torch_dtype float32 --dataloader_num_workers 0 --check_model false --output_dir out
    """
    prepare(cluster, script, options={"venv": venv("launchers")}, env={"OMP_NUM_THREADS": "1"})
    cluster.write("tiny_model.py", Path(__file__).with_name("tiny_model.py").read_text())
    done = cluster.ddplaunch("up", timeout=380)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr
    assert "Stage 1, sft.py" in done.stderr and "2 ranks on 2 nodes" in done.stderr
    (saved,) = cluster.hosts[0].path("out").glob("*/args.json")
    assert json.loads(saved.read_text())["global_world_size"] == 2
    assert list(saved.parent.glob("checkpoint-2/*.safetensors"))


def test_up_detaches_from_a_script_that_prepares_for_long(cluster):
    prepare(cluster, "[ $NODE_RANK = 0 ] || sleep 600; torchrun report.py")
    done = cluster.ddplaunch("up", "-d", "--json")
    assert json.loads(done.stdout)["state"] == "starting"
    assert cluster.ddplaunch("down").returncode == 0


def test_a_stage_sees_on_every_node_what_the_one_before_saved(cluster):
    script = """set -e
        torchrun --no_python sh -c '[ $RANK = 1 ] || { mkdir out; echo base > out/model; }'
        torchrun --no_python cat out/model
    """
    done = launch(cluster, script, checkpoints="out")
    assert done.returncode == 0, done.stderr
    assert "[gpu2 1] base" in done.stdout


def test_a_script_that_fails_after_its_last_stage_lets_the_others_finish(cluster):
    script = """echo given | torchrun --no_python cat
        [ $NODE_RANK = 0 ] && { until [ -e go ]; do sleep 0.1; done; echo uploaded; }"""
    prepare(cluster, script, restarts=1, checkpoints="none")
    up = Command(cluster, "up")
    up.shows("] given", 2)
    wait_until(lambda: "idle" in cluster.ddplaunch("status").stdout, timeout=60)
    cluster.write("go", "")
    assert up.wait() == 1 and "uploaded" in up.out
    assert "the script on gpu2 exited with code 1" in up.err and "Restarting" not in up.err


@pytest.mark.slow
def test_an_uncaught_accelerate_is_no_stage(cluster):
    done = launch(cluster, "torchrun report.py; env -i $(which accelerate) launch --cpu sums.py")
    assert done.returncode == 1 and "cannot take over" in done.stderr
