"""What the test cluster has no hardware or systemd for, on made-up trees."""

import os

import pytest

from ddplaunch.node.container import flags
from ddplaunch.node.container.engine import Engine, ends_at_logout
from ddplaunch.node.rpc.session import Refusal
from tests.node.facts.test_readers import tree

DOCKER = Engine("/usr/bin/docker", {"USER": "me"})
PODMAN = Engine("/usr/bin/podman", {}, is_podman=True, is_rootless=True, runtime="crun")
AMD = ["dev/kfd", "dev/dri/renderD128"]


@pytest.mark.parametrize(
    ("engine", "files", "gpus", "options", "expected"),
    [
        (DOCKER, ["dev/dri/card0"], True, [], ""),
        (DOCKER, ["dev/nvidiactl"], True, [], "--gpus=all"),
        (DOCKER, ["dev/nvidiactl"], True, ["--gpus", "2"], ""),
        (PODMAN, ["proc/driver/nvidia/gpus/0/power"], True, [], "--device=nvidia.com/gpu=all"),
        (PODMAN, AMD, True, [], "--device=/dev/kfd --device=/dev/dri"),
        (
            DOCKER,
            [*AMD, "dev/nvidiactl", "dev/infiniband/uverbs0"],
            False,
            [],
            "--device=/dev/infiniband",
        ),
    ],
)
def test_devices(tmp_path, engine, files, gpus, options, expected):
    root = tree(tmp_path, dict.fromkeys(files, ""))
    assert list(flags.devices(engine, gpus, options, root)) == expected.split()


def test_under_docker_the_user_is_themselves_and_has_a_name(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name, value in {"getuid": 1234, "getgid": 50, "getgroups": [50, 44]}.items():
        monkeypatch.setattr(os, name, lambda value=value: value)
    assert flags.user(DOCKER) == ["--user=1234:50", "--group-add=50", "--group-add=44"]
    assert flags.user(PODMAN) == ["--user=0:0", "--group-add=keep-groups"]
    words = flags.folders(DOCKER, str(tmp_path / "work"), "abc")
    (mount,) = (word for word in words if word.endswith(":/etc/passwd:ro"))
    with open(mount.removeprefix("--volume=").partition(":")[0]) as passwd:
        assert "\nme:x:1234:50:" in passwd.read()


@pytest.mark.parametrize("workdir", ["/", "/data/a:b"])
def test_a_workdir_that_cannot_be_mounted_is_refused(workdir):
    with pytest.raises(Refusal, match="cannot mount"):
        flags.folders(DOCKER, workdir, "abc")


def test_only_a_user_who_does_not_linger_loses_podman_at_logout(tmp_path):
    assert not ends_at_logout("me", str(tmp_path))
    assert ends_at_logout("me", tree(tmp_path, {f"run/user/{os.getuid()}/systemd/private": ""}))
    assert not ends_at_logout("me", tree(tmp_path, {"var/lib/systemd/linger/me": ""}))
