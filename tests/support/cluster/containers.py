"""Real podman or docker on a host, and a tiny image for it."""

import io
import json
import os
import shlex
import shutil
import signal
import sys
import tarfile

from .files import UID
from .host import visible_pythons
from .namespace import wait_until

NAME = "localhost/trainer:1"
# The image holds no program: these lend it the host's.
_LENT = {"/usr", sys.prefix, sys.base_prefix, *map(str, visible_pythons({sys.prefix})[1])}
LENT = [f"--volume={path}:{path}:ro" for path in sorted(_LENT)]
CONFIG = {
    "Env": [f"PATH={sys.prefix}/bin:/usr/bin:/bin", "FROM_IMAGE=yes"],
    "Entrypoint": ["/bin/false"],
    "User": "65534",
}
FOLDER = "/run/host/engine"  # On a real disk, as overlays need.
# Hosts have no systemd or journal, and no cgroup that limits processes.
CONTAINERS_CONF = """\
[containers]
pids_limit = 0
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
"""
STORAGE_CONF = f"""\
[storage]
driver = "overlay"
runroot = "/run/podman/storage"
graphroot = "{FOLDER}/storage"
"""


def layer(version="1", ballast=b""):
    """The image's files, as a tar archive."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:

        def add(name, data=b"", **fields):
            entry = tarfile.TarInfo(name)
            for field, value in {"size": len(data), **fields}.items():
                setattr(entry, field, value)
            tar.addfile(entry, io.BytesIO(data))

        for name in ("bin", "sbin", "lib", "lib64"):
            add(name, type=tarfile.SYMTYPE, linkname=f"usr/{name}")
        for name, mode in {"etc": 0o755, "tmp": 0o1777, "var": 0o755, "var/tmp": 0o1777}.items():
            add(name, type=tarfile.DIRTYPE, mode=mode)
        add("etc/passwd", b"root:x:0:0::/root:/bin/sh\n")
        add("etc/image", version.encode())
        add("ballast", ballast)
    return archive.getvalue()


class Engine:
    program: str
    exports = ""

    def __init__(self, host):
        self.host = host
        host.run(
            "mount -t tmpfs tmpfs /var/lib && mount -t cgroup2 cgroup2 /sys/fs/cgroup"
            " && mkdir -p /dev/mqueue && mount -t mqueue mqueue /dev/mqueue",
            root=True,
        )

    def run(self, words):
        return self.host.run(f"{self.exports}{self.program} {words}").stdout

    def add_image(self, version="1"):
        self.host.write(f"{FOLDER}/layer.tar", layer(version))
        changes = [f"ENV {pair}" for pair in CONFIG["Env"]]
        changes += [f"ENTRYPOINT {json.dumps(CONFIG['Entrypoint'])}", f"USER {CONFIG['User']}"]
        flags = shlex.join(f"--change={change}" for change in changes)
        self.run(f"import {flags} {FOLDER}/layer.tar {NAME}")

    def containers(self):
        return self.run("ps --all --quiet").split()


class Podman(Engine):
    """The user's own, rootless."""

    program = "podman"
    exports = f"""
export XDG_RUNTIME_DIR=/run/podman XDG_DATA_HOME={FOLDER} CONTAINERS_CONF={FOLDER}/containers.conf
export CONTAINERS_REGISTRIES_CONF={FOLDER}/registries.conf
export CONTAINERS_STORAGE_CONF={FOLDER}/storage.conf
"""

    def __init__(self, host, hub=None):
        """`hub` is the address of a registry that stands in for Docker Hub."""
        super().__init__(host)
        mirror = f'[[registry]]\nprefix = "docker.io"\nlocation = "{hub}"\ninsecure = true\n'
        host.write(f"{FOLDER}/registries.conf", mirror if hub else "")
        host.write(f"{FOLDER}/containers.conf", CONTAINERS_CONF)
        host.write(f"{FOLDER}/storage.conf", STORAGE_CONF)
        host.write(f"{FOLDER}/subuid", f"{host.user}:200000:65536\n")
        host.write(".profile", self.exports + host.path(".profile").read_text())
        host.run(
            f"install -d -m 700 -o {UID} /run/podman"
            f" && mount --bind {FOLDER}/subuid /etc/subuid && mount --bind /etc/subuid /etc/subgid",
            root=True,
        )

    def close(self):
        """Rootless podman keeps one process for good, which holds its user namespace."""
        for process in self.host.processes():
            if process.command in ("catatonit -P", "podman"):
                os.kill(process.pid, signal.SIGKILL)


class Docker(Engine):
    """The host's own daemon, run by root, with the user in its group."""

    program = "docker"
    PROGRAMS = ("docker", "dockerd", "containerd", "containerd-shim-runc-v2")

    def __init__(self, host, hub=None):
        super().__init__(host)
        for name in self.PROGRAMS:
            shutil.copy(shutil.which(name), host.path(f"/usr/local/bin/{name}"))
        host.run(f"mount --bind /dev/null {shutil.which('podman')}", root=True)
        settings = {
            "data-root": f"{FOLDER}/storage",
            "deprecated-key-path": f"{FOLDER}/key.json",
            "group": host.user,
            "bridge": "none",
            "iptables": False,
            "insecure-registries": [hub] if hub else [],
        }
        host.write(f"{FOLDER}/daemon.json", json.dumps(settings))
        host.run(f"setsid dockerd --config-file {FOLDER}/daemon.json &>{FOLDER}/log &", root=True)
        wait_until(lambda: not host.run("docker info", check=False).returncode, 60, interval=0.2)

    def close(self):
        pass
