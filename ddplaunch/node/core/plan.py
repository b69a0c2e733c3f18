"""What a supervisor is told, and the commands that follow from it.

The launcher prints its plan with these same functions. They live here because the head plans every
later attempt with no launcher attached.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypedDict


class Peer(TypedDict):
    name: str
    address: str
    link_port: int
    copy_port: int
    procs: int


class Job(TypedDict):
    """The same on every node."""

    run: str
    name: str
    entry: list[str]  # The script or module, without its arguments.
    has_script: bool  # Whether the program is `launch`, which starts torchrun itself.
    is_queued: bool
    labels: dict[str, Any]  # Kept with the run, for a launcher that looks for it later.
    peers: list[Peer]  # The nodes, then the spares. The first is the head until it is lost.
    nodes: int
    min_nodes: int
    backend: str
    port: int  # Of the first attempt's rendezvous.
    fixed_port: bool
    restarts: int
    checkpoints: list[str]  # Empty unless they need copying.
    stop_grace: float
    node_timeout: float
    failover_timeout: float  # In its place, where a restart can go on without the node.
    hang_timeout: float | None
    on_exit: str | None
    has_results: bool  # The run's end then waits for an attached launcher to fetch them.
    echoes: list[str]  # Patterns of errors that only follow from another rank's death.
    timeouts: list[str]  # And of those in which a rank has given up waiting for another.


class Warm(TypedDict):
    modules: list[str]  # To import once, before the workers are forked.
    sources: list[str]  # The user's files that were found fit for this.


class Place(TypedDict):
    """A run's, in one node's queue."""

    ticket: int
    locks: list[str]
    code: str  # The version that it will put in the workdir. Empty without `sync`.


class Queued(TypedDict):
    place: Place
    setup: str | None


class NodePlan(TypedDict):
    index: int  # In `Job.peers`.
    key: str  # Tells this node of this spec from others on the same machine or home folder.
    python: str
    torch: list[int]  # Major and minor release.
    program: list[str]  # The worker's command, up to and including the script or module.
    is_python: bool
    gpus: int
    args: list[str]
    restart_args: list[str]
    local_rank_flag: str | None
    env: dict[str, str]  # What ddplaunch worked out. The user's `env` is not in here.
    warm: Warm | None
    queued: Queued | None


class Lineup(TypedDict):
    """Who takes part in one attempt."""

    attempt: int
    term: int  # Of the head that chose it. A later head may choose anew, if no rank has started.
    members: list[int]  # Indices of peers, in the order of their node ranks.
    places: list[int]  # Each one's node rank in a full lineup. A spare takes over a place.
    port: int
    store_port: int  # For rank 0's store, where c10d leaves hosting it to the workers.
    failover: bool  # Whether a restart could go on without any one of these nodes.


class Placement(NamedTuple):
    node_rank: int
    ranks: range
    world_size: int


def first_lineup(job: Job) -> Lineup:
    return {
        "attempt": 0,
        "term": 0,
        "members": list(range(job["nodes"])),
        "places": list(range(job["nodes"])),
        "port": job["port"],
        "store_port": 0,
        "failover": job["restarts"] > 0 and len(job["peers"]) > job["min_nodes"],
    }


def place(job: Job, lineup: Lineup, index: int) -> Placement:
    procs = [job["peers"][member]["procs"] for member in lineup["members"]]
    node_rank = lineup["members"].index(index)
    first = sum(procs[:node_rank])
    return Placement(node_rank, range(first, first + procs[node_rank]), sum(procs))


def torchrun_command(job: Job, plan: NodePlan, lineup: Lineup, log_dir: str) -> list[str]:
    """Up to the program that torchrun starts. Every release takes flags with underscores."""
    first, me = job["peers"][lineup["members"][0]], job["peers"][plan["index"]]
    node_rank = lineup["members"].index(plan["index"])
    flags = [f"--nnodes={len(lineup['members'])}", f"--nproc_per_node={me['procs']}"]
    if plan["torch"] < [1, 9]:
        module = "torch.distributed.launch"
        flags += [f"--node_rank={node_rank}", f"--master_addr={first['address']}"]
        flags += [f"--master_port={lineup['port']}", "--use_env"]
    else:
        module = "torch.distributed.run"
        host = f"[{first['address']}]" if ":" in first["address"] else first["address"]
        flags += [f"--rdzv_backend={job['backend']}", f"--rdzv_endpoint={host}:{lineup['port']}"]
        flags += [f"--rdzv_id={job['run']}", "--max_restarts=0", f"--log_dir={log_dir}"]
        if job["backend"] == "static":
            flags.append(f"--node_rank={node_rank}")
        else:
            flags.append(f"--rdzv_conf=is_host={int(node_rank == 0)}")
            if plan["torch"] >= [2, 0]:
                flags.append(f"--local_addr={me['address']}")
    return [plan["python"], "-m", module, *flags, "--no_python"]


def store_to_await(job: Job, plan: NodePlan, lineup: Lineup) -> str:
    """The address and port that this node's torchrun will dial, if it dials any."""
    first = lineup["members"][0]
    dials = plan["index"] != first and plan["torch"] >= [1, 9]
    return f"{job['peers'][first]['address']} {lineup['port']}" if dials else ""


def worker_command(plan: NodePlan, local_rank: int, attempt: int) -> list[str]:
    flag = [f"{plan['local_rank_flag']}={local_rank}"] if plan["local_rank_flag"] else []
    return [*plan["program"], *flag, *plan["args"], *(plan["restart_args"] if attempt else [])]


def script_variables(job: Job, plan: NodePlan, lineup: Lineup) -> dict[str, str]:
    placement = place(job, lineup, plan["index"])
    return {
        "NNODES": str(len(lineup["members"])),
        "NODE_RANK": str(placement.node_rank),
        "NPROC_PER_NODE": str(len(placement.ranks)),
        "MASTER_ADDR": job["peers"][lineup["members"][0]]["address"],
        "MASTER_PORT": str(lineup["store_port"]),  # The other one is for our own torchrun.
        "FORCE_TORCHRUN": "1",  # Or LLaMA-Factory would do without it on a node with one GPU.
    }


def worker_variables(
    job: Job, plan: NodePlan, lineup: Lineup, given: dict[str, str]
) -> dict[str, str]:
    """Correct the variables that torchrun has `given` a worker. Raises ValueError if we cannot."""
    placement = place(job, lineup, plan["index"])
    world_size = str(placement.world_size)
    # torch 1.8 multiplies nodes by local workers, which is wrong for uneven nodes.
    if plan["torch"] >= [1, 9] and given["WORLD_SIZE"] != world_size:
        raise ValueError(f"torchrun formed a world of {given['WORLD_SIZE']}, not {world_size}")
    # c10d would order the nodes by name, and rank 0 with its checkpoints would wander.
    rank = str(placement.ranks[int(given["LOCAL_RANK"])])
    variables = {
        **given,
        "RANK": rank,
        "ROLE_RANK": rank,
        "GROUP_RANK": str(placement.node_rank),
        "WORLD_SIZE": world_size,
        "LOCAL_WORLD_SIZE": str(len(placement.ranks)),
        "TORCHELASTIC_RESTART_COUNT": str(lineup["attempt"]),
        "TORCHELASTIC_MAX_RESTARTS": str(job["restarts"]),
    }
    if job["backend"] == "c10d" and given.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        variables["MASTER_ADDR"] = job["peers"][lineup["members"][0]]["address"]
        variables["MASTER_PORT"] = str(lineup["store_port"])
    return variables
