"""From a spec and a survey to what each supervisor is told. Pure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

from ddplaunch.node.core.plan import (
    Job,
    NodePlan,
    Peer,
    first_lineup,
    torchrun_command,
    worker_command,
)
from ddplaunch.preflight.releases import torch_release
from ddplaunch.run.identity import node_key
from ddplaunch.spec.command import entry, python_flags, with_arguments
from ddplaunch.spec.resolved import Node, Spec
from ddplaunch.spec.secrets import conceal

if TYPE_CHECKING:
    from ddplaunch.node.supervisor.start import Ports
    from ddplaunch.preflight.survey import Survey

AUTO: Any = "auto"  # Stands where only the nodes can tell the value.


class Commands(TypedDict):
    """What a node runs in the first attempt. A spare has no torchrun yet."""

    name: str
    torchrun: list[str]
    worker: list[str]  # Local rank 0's, or the `launch` script's.
    env: dict[str, str]  # With the user's own, unexpanded.


@dataclass(frozen=True)
class Plan:
    spec: Spec
    job: Job
    nodes: tuple[NodePlan, ...]

    @property
    def commands(self) -> list[Commands]:
        lineup = first_lineup(self.job)
        return [
            {
                "name": node.name,
                "torchrun": torchrun_command(self.job, plan, lineup, AUTO)
                if plan["index"] in lineup["members"]
                else [],
                "worker": worker_command(plan, 0, 0) if self.spec.words else [],
                "env": plan["env"] | node.env,
            }
            for node, plan in zip(self.spec.machines, self.nodes, strict=True)
        ]


def make_plan(
    spec: Spec,
    run: str,
    survey: Survey,
    ports: Sequence[Ports],
) -> Plan:
    from ddplaunch.diagnosis.table import echo_patterns, timeout_patterns  # `plan` can do without.

    peers: list[Peer] = []
    nodes: list[NodePlan] = []
    for index, node in enumerate(spec.machines):
        facts, share, route = survey.facts[index], survey.shares[index], survey.routes[index]
        peers.append(
            {
                "name": node.name,
                "address": route.address,
                "link_port": ports[index]["link"],
                "copy_port": ports[index]["copies"],
                "procs": share.procs,
            }
        )
        executable = facts["entry"]["path"] if facts["entry"]["kind"] == "executable" else None
        plan = _node_plan(spec, index, facts["python"], executable, facts["local_rank_flag"])
        plan["torch"] = list(torch_release(facts["torch"]) or plan["torch"])
        plan["gpus"] = len(share.gpus)
        plan["env"] = {k: v for k, v in (share.env | route.env).items() if k not in node.env}
        nodes.append(plan)
    job = _job(spec, run, peers, ports[0]["rendezvous"])
    job["echoes"], job["timeouts"] = echo_patterns(), timeout_patterns()
    if survey.shares_checkpoints:
        job["checkpoints"] = []
    return Plan(spec, job, tuple(nodes))


def preview(spec: Spec) -> Plan:
    """The plan as far as the spec alone decides it, without secrets."""
    spec = conceal(spec)
    peers: list[Peer] = [
        {
            "name": node.name,
            "address": node.address,
            "link_port": AUTO,
            "copy_port": AUTO,
            "procs": _procs(node),
        }
        for node in spec.machines
    ]
    nodes = (_node_plan(spec, index, None, None, None) for index in range(len(peers)))
    return Plan(spec, _job(spec, AUTO, peers, AUTO), tuple(nodes))


def _procs(node: Node) -> Any:
    if node.procs != "auto" or node.gpus == "auto":
        return node.procs
    return (node.gpus if isinstance(node.gpus, int) else len(node.gpus)) or 1


def _job(spec: Spec, run: str, peers: list[Peer], free_port: int) -> Job:
    port = spec.rendezvous.port
    return {
        "run": run,
        "name": spec.name,
        "entry": spec.entry,
        "has_script": bool(spec.launch),
        "is_queued": False,
        "labels": {},
        "peers": peers,
        "nodes": len(spec.nodes),
        "min_nodes": spec.min_nodes or len(spec.nodes),
        "backend": spec.rendezvous.backend,
        "port": free_port if port == "auto" else port,
        "fixed_port": port != "auto",
        "restarts": spec.restarts,
        "checkpoints": list(spec.checkpoints or ()),
        "stop_grace": spec.stop_grace,
        "node_timeout": spec.longest_silence,
        "failover_timeout": spec.failover_silence,
        "hang_timeout": spec.hang_timeout,
        "on_exit": spec.on_exit,
        "has_results": bool(spec.results),
        "echoes": [],
        "timeouts": [],
    }


def _node_plan(
    spec: Spec, index: int, python: str | None, executable: str | None, declared: str | None
) -> NodePlan:
    node = spec.nodes[index] if index < len(spec.nodes) else spec.spares[index - len(spec.nodes)]
    python = python or node.python or "python"
    flags, target = python_flags(spec.run)
    length = len(entry(spec.run))
    flag = {"auto": declared, True: declared or "--local_rank", False: None}[spec.local_rank_arg]
    plan: NodePlan = {
        "index": index,
        "key": node_key(spec, node),
        "python": python,
        "torch": [2, 0],
        "program": [executable] if executable else [python, "-u", *flags, *target[:length]],
        "is_python": not executable,
        "gpus": 0,
        "args": target[length:],
        "restart_args": list(spec.restart_args),
        "local_rank_flag": flag,
        "env": {},
        "warm": None,
        "queued": None,
    }
    if spec.launch:
        code = with_arguments(spec.launch) if spec.launch_args or spec.restart_args else spec.launch
        plan["program"], plan["args"] = ["bash", "-c", code, "bash"], list(spec.launch_args)
        plan["is_python"], plan["local_rank_flag"] = False, None
    return plan
