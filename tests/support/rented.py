"""Hosts that reach each other by SSH alone, through a NAT gateway."""

import json

from tests.support.cluster import wait_until

TRAIN = """
import hashlib, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
torch.manual_seed(rank)
for step in range(10):
    if step == 5:
        ends = dist.new_group([0, world - 1])
        if rank in (0, world - 1):
            total = torch.tensor([rank + 1])
            dist.all_reduce(total, group=ends)
            assert total.item() == world + 1
    optimizer.zero_grad()
    model(torch.randn(8, 256)).square().mean().backward()
    optimizer.step()
print("weights", hashlib.sha256(model.module.weight.detach().numpy().tobytes()).hexdigest())
dist.barrier()
dist.destroy_process_group()
"""

# All-reduces until the file `finish` appears on rank 0's node.
STEADY = """
import os, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
finish, steps = torch.zeros(1), 0
while not finish:
    finish += dist.get_rank() == 0 and os.path.exists("finish")
    dist.all_reduce(finish)
    steps += 1
    if steps == 1:
        open("steady-" + os.environ["TORCHELASTIC_RESTART_COUNT"], "w").close()
    time.sleep(0.05)
dist.destroy_process_group()
"""


def rent(cluster, count, **options):
    gateway = cluster.gateway(private=False)
    hosts = [cluster.host(f"gpu{n}", behind=gateway, **options) for n in range(count)]
    for host in hosts:
        host.firewall("tcp dport != 22 drop")
    return hosts


def authorized(hosts):
    return [host.path(".ssh/authorized_keys").read_bytes() for host in hosts]


def weights(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return [line.split()[-1] for line in result.stdout.splitlines() if "weights " in line]


def spec(cluster, run, **keys):
    env = {"TORCHINDUCTOR_CACHE_DIR": "$HOME/cache"}  # Or torch leaves a folder in /tmp.
    cluster.spec(**{"run": run, "network": "ssh", "env": env, "checkpoints": "none", **keys})


def start_steady(cluster, **keys):
    cluster.write("steady.py", STEADY)
    spec(cluster, "steady.py", **keys)
    started = cluster.ddplaunch("up", "-d")
    assert started.returncode == 0, started.stderr
    wait_for_attempt(cluster.hosts[:2], 0)


def wait_for_attempt(hosts, attempt):
    wait_until(lambda: all(host.path(f"steady-{attempt}").exists() for host in hosts), timeout=90)


def status(cluster):
    return json.loads(cluster.ddplaunch("status", "--json").stdout)


def find(host, name):
    """The pids, as the host sees them, of its processes with this name."""
    names = host.run("grep -sx " + name + " /proc/[0-9]*/comm", check=False).stdout
    return [line.split("/")[2] for line in names.splitlines()]


def kill(host, *names):
    host.run("kill -9 " + " ".join(pid for name in names for pid in find(host, name)))
