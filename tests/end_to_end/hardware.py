"""GPUs and InfiniBand for a test host, as far as nvidia-smi and sysfs show them."""

import json
import sys

# Answers `--query-gpu=FIELDS --format=csv,noheader,nounits` from ~/gpus.json. A text there is
# printed in place of an answer, with the exit code of a driver that is not loaded.
NVIDIA_SMI = f"""#!{sys.executable} -IS
import json, os, sys
gpus = json.load(open(os.path.expanduser("~/gpus.json")))
if isinstance(gpus, str):
    print(gpus)
    sys.exit(9)
query, _, fields = sys.argv[1].partition("=")
assert sys.argv[2:] == ["--format=csv,noheader,nounits"]
for gpu in gpus if query == "--query-gpu" else []:
    print(", ".join(str(gpu[field]) for field in fields.split(",")))
"""
# The torch of the tests cannot use these GPUs, and its ranks run on the CPU.
ON_CPU = ("--skip-check", "cpu-torch")


def give_gpus(host, utilisations):
    gpus = [
        {
            "index": index,
            "uuid": f"GPU-{host.name}-{index}",
            "name": "NVIDIA A100-SXM4-40GB",
            "driver_version": "550.54.15",
            "compute_mode": "Default",
            "utilization.gpu": utilisation,
            "memory.used": 30720 if utilisation else 1,
            "memory.total": 40960,
            "temperature.gpu": 64 if utilisation else 31,
        }
        for index, utilisation in enumerate(utilisations)
    ]
    answer_with(host, gpus)
    if not host.path("/usr/local/bin/nvidia-smi").exists():
        host.write("/usr/local/bin/nvidia-smi", NVIDIA_SMI, 0o755)


def answer_with(host, answer):
    host.write("gpus.new", json.dumps(answer)).replace(host.path("gpus.json"))


def give_infiniband(host):
    """An active port whose device can be opened."""
    host.run(
        """set -e
        mount -t tmpfs none /sys/class
        mkdir -p /sys/class/infiniband/mlx5_0/ports/1 /run/dev/infiniband
        cd /sys/class/infiniband/mlx5_0/ports/1
        echo '4: ACTIVE' > state
        echo InfiniBand > link_layer
        cp -a /dev/{null,zero,random,urandom,tty,fd,stdin,stdout,stderr} /run/dev
        install -m 666 /dev/null /run/dev/infiniband/uverbs0
        mkdir /run/dev/shm
        mount --bind /dev/shm /run/dev/shm
        mount --rbind /run/dev /dev""",
        root=True,
    )
