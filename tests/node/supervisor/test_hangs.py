"""`stacks`, the notice after a long silence, and `hang_timeout`."""

from tests.support.cluster import wait_until
from tests.support.stage import PATIENCE, Stage

JOB = """
import os, re, sys, time
import torch, torch.distributed as dist

def load_data():
    while not os.path.exists("join"):
        time.sleep(0.05)

if os.environ["RANK"] == "2":
    load_data()
dist.init_process_group("gloo")
dist.all_reduce(torch.ones(1))
dist.destroy_process_group()
"""
HOLD_THE_GIL = "import re; re.match('(a+)+$', 'a' * 60 + 'b')"


def test_stacks_show_who_waits_and_who_never_came_and_the_job_goes_on(cluster):
    stage = Stage(cluster, 1, procs=3, run="job.py")
    cluster.write("job.py", JOB)
    up = stage.begin("up")
    up.shows("Started")
    expected = [
        "rank 2 on gpu1 is in load_data at job.py:7",
        "ranks 0-1 wait in init_process_group at job.py:11",
    ]
    wait_until(
        lambda: [group["summary"] for group in stage.json("stacks")] == expected, timeout=PATIENCE
    )
    cluster.write("join", "")
    assert up.wait() == 0, up.err
    assert "most recent call" not in up.out


def test_stacks_tell_a_held_gil_a_stopped_rank_and_a_dead_one(cluster):
    stage = Stage(cluster, 1, procs=3, stop_grace="1h")
    for rank, order in enumerate((HOLD_THE_GIL, "os.kill(os.getpid(), 19)", "sys.exit(0)")):
        stage.tell(rank, order)
    stage.detach()

    def states():
        return {
            group["ranks"][0]: (group["state"], [f["function"] for f in group["frames"]][:1])
            for group in stage.json("stacks")
        }

    expected = {0: ("running", ["match"]), 1: ("stopped", ["<module>"]), 2: ("exited", [])}
    wait_until(lambda: states() == expected, timeout=PATIENCE)
    assert cluster.ddplaunch("down").returncode == 0


def test_a_long_silence_shows_the_stacks_once_and_stops_nothing(cluster):
    stage = Stage(cluster, 1)
    stage.tell(0, "while not os.path.exists('finish'): time.sleep(0.05)")
    result = cluster.python(
        """
        import threading, ddplaunch
        spec = ddplaunch.load_spec()
        with ddplaunch.up(spec) as run:
            started = False
            for event in run.events(quiet=0.5):
                started |= isinstance(event, ddplaunch.Running)
                if started and isinstance(event, ddplaunch.Quiet):
                    print(event.stacks[0].frames[1].function)
                    threading.Timer(2.5, ddplaunch.run_command, [spec, ["touch", "finish"]]).start()
            print(run.verdict.state)
        """
    )
    assert result.stdout == "obey\nsucceeded\n", result.stderr


def test_hang_timeout_fails_the_attempt_with_its_stacks_and_restarts(cluster):
    stage = Stage(cluster, hang_timeout="2s", restarts=1, node_timeout="5s")
    up = stage.up()
    for attempt in (0, 1):
        up.shows(f"ready: attempt {attempt}", 2)
        stage.tell(0, "time.sleep(999)")
        stage.tell(1, HOLD_THE_GIL)
    assert up.wait() == 1
    assert up.err.count("no rank printed anything for 2 s") == 3  # The verdict repeats it.
    assert up.err.count("rank 1 on gpu2 is in") == 2
    (verdict,) = cluster.project.glob(".ddplaunch/*/verdict.json")
    assert "in match" in verdict.read_text()
