"""What happens to a job from outside. Under torchrun the same happens, as far as it applies."""

import contextlib
import os
import re
import signal
import time
from pathlib import Path

from tests.differential.jobs.cues import CALM, READY
from tests.support.cluster import wait_until

PATIENCE = 400
OUTAGE = 70  # Seconds. Longer than any wait of ours that a lost node would end.
STATE = ".local/state"
SMALL_STATE_DISK = f"""
install -d -o "$(stat -c %u .)" .local {STATE}
mount -t tmpfs -o size=16m,nr_inodes=256,uid="$(stat -c %u .)" tmpfs {STATE}
"""
STACKS_IN_A_LOOP = """
import ddplaunch
with ddplaunch.attach(ddplaunch.load_spec("cluster.yaml")) as run:
    for _ in range(25):
        print(run.stacks())
"""


def disturb(cluster, disturbance, launchers):
    """The job waits for this, in `cues.disturbed()`."""
    if not disturbance:
        return

    def is_ready():
        return all(host.path(READY).exists() for host in cluster.hosts)

    wait_until(lambda: is_ready() or any(p.poll() is not None for p in launchers), PATIENCE, 0.1)
    if is_ready():
        disturbance(cluster)
    cluster.write(CALM, "")


def stacks_in_a_loop(cluster):
    if (cluster.project / "cluster.yaml").exists():
        taken = cluster.python(STACKS_IN_A_LOOP, timeout=PATIENCE).stdout
        shown = cluster.ddplaunch("stacks").stdout
        assert "watched.py" in taken + shown, "no stack was taken"


def cut_network(cluster):
    cluster.hosts[-1].cut()
    time.sleep(OUTAGE)
    cluster.hosts[-1].mend()


def frozen_head(cluster):
    _freeze([process.pid for process in cluster.hosts[0].processes()])


def frozen_node(cluster):
    _freeze([process.pid for process in cluster.hosts[-1].processes()])


def frozen_supervisor(cluster):
    """Under torchrun, it is torchrun that freezes."""
    _freeze(_supervisors(cluster.hosts[-1]))


def blocked_supervisor_port(cluster):
    """A rule that applies to open connections too."""
    for host in cluster.hosts:
        ports = re.findall(r':(\d+) .*"ddplaunch-super"', host.run("ss -Htlnp").stdout)
        assert bool(ports) == (cluster.project / "cluster.yaml").exists()
        rules = "".join(f"tcp dport {port} drop;" for port in ports)
        host.nft(f"table ip block {{ chain in {{ type filter hook input priority 0; {rules} }}; }}")
    time.sleep(OUTAGE)
    for host in cluster.hosts:
        host.nft("delete table ip block")


def full_state_folder(cluster):
    """Of blocks and of inodes, so that `mkdir` fails too, as on ext4. Needs SMALL_STATE_DISK."""
    for host in cluster.hosts:
        host.run(f"cd {STATE}; cat /dev/zero > ballast; touch {{1..256}}", check=False)
        assert host.run(f"mkdir {STATE}/more", check=False).returncode


def deleted_state_folder(cluster):
    for host in cluster.hosts:
        host.run(f"rm -rf {STATE}", check=False)  # It may be written to meanwhile.


def deleted_temporary_files(cluster):
    for host in cluster.hosts:
        host.run('find /tmp /dev/shm -xdev -mindepth 1 -user "$USER" -delete')


def _supervisors(host):
    def is_one(process):
        name = Path(f"/proc/{process.pid}/comm").read_text()
        return name == "ddplaunch-super\n" or "bin/torchrun " in process.command

    return [process.pid for process in host.processes() if is_one(process)]


def _freeze(pids):
    assert pids
    for number, pause in ((signal.SIGSTOP, OUTAGE), (signal.SIGCONT, 0)):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        time.sleep(pause)
