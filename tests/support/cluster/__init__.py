"""A cluster of real SSH hosts on one Linux machine, made of namespaces. It needs root.

Tests take the `cluster` fixture; anything else writes `with Cluster() as cluster`. No namespace
has a route out, and everything goes when the cluster's owner does, even by SIGKILL.

    a, b = cluster.host("gpu1"), cluster.host("gpu2")
    cluster.write("train.py", SCRIPT)                 # into every host's home
    cluster.spec(run="train.py", procs=2)             # cluster.yaml; nodes default to all hosts
    assert cluster.ddplaunch("up").returncode == 0

Cluster
    .host(name, **options) -> Host       see `Options` in host.py; .hosts lists them
    .network(ipv6=, mtu=) -> Network     for `host(networks={"eth0": cluster.lan, "ib0": fast})`
    .gateway(private=True) -> Gateway    `host(behind=gateway)`: one IP, an SSH port each
    .jump_host(name, **options)          `host(behind=jump)`: reached only through it
    .spec(**keys) -> Path, .write(path, text), .processes(), .leftovers()
    .project, .home                      the launcher's working folder and HOME
    .ddplaunch(*args), .python(code)     run on the launcher -> CompletedProcess, as text;
                                         take env= (added), input=, timeout=, cwd=
    .start(*args) -> Popen               ddplaunch itself, leading its own session, with text
                                         pipes; takes env= and Popen's keywords
    .launcher                            .run(argv), .start(argv), .nft(), .cut(), .mend(),
                                         .limit_uplink("100mbit"), .delay(round_trip_seconds),
                                         .key, .known_hosts, .address
Host
    .name, .user, .address, .addresses[interface], .entry (what `nodes` holds for it), .host_key
    .home                                a Path out here; on the host it is /home/USER
    .path("/tmp/x")                      any of the host's paths, as a Path out here
    .write(path, text, mode=0o644)       relative to home, or absolute; owned by the user
    .run(shell, root=False, check=True)  -> CompletedProcess; not a login shell, so no venv
    .processes() -> [Process(pid, command)]   the user's, but for sshd; pids as seen from here
    .nft(rules), .firewall(*input_rules), .cut(network=None), .mend(network=None)
    .restart_sshd(), .sshd_log(), .power_off(), .freeze(), .thaw()
    .mount_ext4(path, megabytes), .fill(path)

containers.py puts podman or docker on a host, and registry.py serves them an image.

wait_until(condition, timeout=10) returns the condition's first true value.

A host sees neither the checkout nor the launcher's files. It can write only to its own home,
/tmp, /var/tmp, /dev/shm, /run, /opt and /usr/local/bin. Its own name is 127.0.1.1 and it knows
no other. Only an interactive shell has the venv on PATH. The launcher runs as root, sees this
machine's files, knows the hosts' names and host keys, and has a key that they accept.
"""

from .cluster import Cluster, unavailable
from .files import CHECKOUT
from .host import Host, JumpHost
from .namespace import Process, wait_until
from .network import Gateway, Network

__all__ = [
    "CHECKOUT",
    "Cluster",
    "Gateway",
    "Host",
    "JumpHost",
    "Network",
    "Process",
    "unavailable",
    "wait_until",
]
