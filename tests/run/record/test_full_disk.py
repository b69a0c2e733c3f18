"""The launcher's disk costs at most the record, never the job or its verdict."""

import shutil
from pathlib import Path

import pytest

from tests.support.stage import Stage, pids

WARNING = "record cannot be written"


class Disk:
    """A small disk on the launcher, which holds the project."""

    def __init__(self, cluster):
        self._launcher = cluster.launcher
        self.folder = cluster.home / "disk"
        self.folder.mkdir()
        self.shell(f"mount -t tmpfs -o size=1m none {self.folder}")
        self.shell(f"mkdir {self.folder}/project && cp cluster.yaml {self.folder}/project")
        self.project = self.folder / "project"
        self.from_outside = Path(f"/proc/{cluster.launcher.namespace.pid}/root{self.project}")

    def shell(self, code):
        result = self._launcher.run(["sh", "-c", code])
        assert result.returncode == 0, result.stderr

    def fill(self):
        self.shell(f"! cat /dev/zero > {self.folder}/filling")

    def make_read_only(self):
        self.shell(f"mount -o remount,ro {self.folder}")

    def delete(self):
        shutil.rmtree(self.from_outside)


@pytest.mark.parametrize("mishap", [Disk.fill, Disk.make_read_only])
def test_with_no_room_for_a_record_every_command_works(cluster, mishap):
    stage = Stage(cluster, 1)
    disk = Disk(cluster)
    mishap(disk)
    started = cluster.ddplaunch("up", "-d", cwd=disk.project)
    assert (started.returncode, started.stderr.count(WARNING)) == (0, 1), started.stderr
    assert stage.json("status", cwd=disk.project)["state"] == "running"
    assert "ready" in cluster.ddplaunch("logs", cwd=disk.project).stdout
    refused = cluster.ddplaunch("up", "--replace", cwd=disk.project)
    assert refused.returncode == 2 and pids(stage.hosts[0], "worker")
    assert stage.json("down", cwd=disk.project)["state"] == "stopped"
    disk.shell(f"mount -o remount,rw,size=2m {disk.folder}")
    assert "ready" in cluster.ddplaunch("logs", cwd=disk.project).stdout
    assert [run["state"] for run in stage.json("runs", cwd=disk.project)] == ["stopped"]


@pytest.mark.parametrize("mishap", [Disk.fill, Disk.delete])
def test_a_mishap_in_mid_run_leaves_the_verdict_and_its_exit_code(cluster, mishap):
    stage = Stage(cluster, 1)
    disk = Disk(cluster)
    up = stage.begin("up", cwd=disk.project)
    up.shows("ready")
    mishap(disk)
    stage.tell(0, "raise ValueError('no good')")
    assert up.wait() == 1, up.err
    assert "raised ValueError: no good" in up.err and WARNING in up.err


def test_with_stdout_on_a_full_disk_following_goes_on_to_the_verdict(cluster):
    stage = Stage(cluster, 1)
    stage.detach()
    stage.tell(0, "sys.exit(7)")
    with open("/dev/full", "w") as full:
        logs = cluster.start("logs", "-f", stdout=full)
    said = logs.communicate(timeout=60)[1]
    assert (logs.returncode, said.count("Output is being lost"), "code 7" in said) == (1, 1, True)
