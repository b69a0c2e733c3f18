"""Healthy nodes, made up, for a test to spoil one fact at a time."""

from ddplaunch.preflight import checks, devices
from ddplaunch.preflight.checks.evidence import Evidence, Inspected, Probed
from ddplaunch.preflight.network import Host, Network
from ddplaunch.spec.resolved import Node, Spec

GIB = 1 << 30


def gpus(count, visible=None, **changes):
    found = [{"index": n, "uuid": f"GPU-{n}", "name": "NVIDIA A100"} for n in range(count)]
    shown = None if visible is None else [found[n] for n in visible]
    return {
        "amd": False,
        "devices": found,
        "visible": shown,
        "driver": "550.54.15",
        "error": None,
        **changes,
    }


def disk(**changes):
    space = {"exists": True, "free": 50 * GIB, "size": 100 * GIB, "mount": "/", "type": "ext4"}
    space["writable"] = True
    return {**space, "source": "/dev/sda1", "path": "/work", "inode": "boot 1 2 .", **changes}


def rdma(*states, link="InfiniBand", openable=True, memlock=None, libraries=("libibverbs",)):
    ports = [
        {
            "name": f"mlx5_{n}:1",
            "state": state,
            "link": link,
            "speed": 100_000,
            "openable": openable,
        }
        for n, state in enumerate(states)
    ]
    return {"ports": ports, "memlock": memlock, "libraries": list(libraries)}


def address(interface, ip, speed=10_000, prefix=24, tunnel=False):
    flags = {"tunnel": tunnel, "loopback": interface == "lo"}
    return {"interface": interface, "ip": ip, "prefix": prefix, "speed": speed, **flags}


def host(name, *addresses, login=None, presets=None, **keys):
    addresses = [address("lo", "127.0.0.1", prefix=8), *addresses]
    facts = {
        "namespace": name,
        "addresses": addresses,
        "interfaces": [own["interface"] for own in addresses] + ["eno2"],
        "ssh_port": 22,
        "port": 40000,
        "token": name,
        "port_error": None,
        "user_variables": keys.get("env", {}),
        "presets": {
            name: {"value": value, "label": f"{name}={value} from /etc/nccl.conf"}
            for name, value in (presets or {}).items()
        },
    }
    return Host(Node(name, name, **keys), facts, login)


def probed(hosts, outcome=lambda dial: "ok"):
    network = Network(tuple(hosts))
    return Probed(network, {way: outcome(way) for ways in network.direct_dials() for way in ways})


HEALTHY = {
    "workdir": "/work",
    "python": "/usr/bin/python",
    "python_version": "3.11.7",
    "python_error": None,
    "refusal": None,
    "torch": "2.4.1+cu121",
    "cuda": "12.1",
    "nccl": "2.20.5",
    "entry": {"kind": "python", "path": "/work/train.py", "sha256": "aa"},
    "gpus": gpus(2),
    "gpu_loads": [],
    "rdma": rdma(),
    "disk": disk(),
    "shm": disk(type="tmpfs"),
    "open_files": 1 << 20,
    "logout": {"kills": False},
}


def evidence(*changes, prepared=True, outcome=lambda dial: "ok", **job):
    """Nodes a, b, c…, each with its changes to facts; `keys`, `presets` and `clock` change the
    rest. Each of `networks` is an interface, the start of its addresses, and optionally more."""
    names = "abcdefgh"[: len(changes)]
    hosts = [
        host(
            name,
            *(
                address(card, f"{start}{n}", *more)
                for card, start, *more in change.get("networks", [("eth0", "10.0.0.")])
            ),
            presets=change.get("presets"),
            **change.get("keys", {}),
        )
        for n, (name, change) in enumerate(zip(names, changes, strict=True), 1)
    ]
    facts = [{**HEALTHY, "hostname": n, **change} for n, change in zip(names, changes, strict=True)]
    nodes = tuple(one.node for one in hosts)
    shares = devices.assign(nodes, [one["gpus"] for one in facts])
    clocks = [change.get("clock", (0, 0)) for change in changes]
    spec = Spec("job", "/", nodes, **{"run": ("train.py",), **job})
    variables, presets = [node.env for node in nodes], [one.facts["presets"] for one in hosts]
    inspected = map(Inspected, nodes, facts, shares, variables, clocks, [""] * len(nodes), presets)
    return Evidence(spec, tuple(inspected), probed(hosts, outcome), prepared)


def verdicts(evidence, skip=()):
    return [
        f"{problem.where} {'warns' if problem.warning else 'fails'} {problem.check}"
        for problem in checks.run(evidence, skip)
    ]
