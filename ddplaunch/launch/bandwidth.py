"""`check --bandwidth`: runs an all-reduce with the job's settings, and leaves no record of it."""

from __future__ import annotations

import inspect
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from statistics import median_high

from ddplaunch.diagnosis.verdict import Failure
from ddplaunch.errors import ClusterError, Problem
from ddplaunch.events import Output, Step, ignore
from ddplaunch.node.in_job import allreduce
from ddplaunch.node.runs import erase
from ddplaunch.preflight.survey import Survey
from ddplaunch.remote.cluster import Cluster, attempt_each, each
from ddplaunch.run.handle import Run
from ddplaunch.run.record.folder import Record, records
from ddplaunch.spec.resolved import Node, Spec

STEP_TIMEOUT = 90.0  # The first step includes a cold `import torch`.
_RESULT = re.compile(rf"^{allreduce.MARK}(.*)", re.MULTILINE)
# Channel 00/0 : 3[3] -> 4[0] [send] via NET/IB/1/GDRDMA. Old releases say Ring.
_CONNECTION = re.compile(
    r"NCCL INFO (?:Channel|Ring|Coll(?:Net)?) \d.*? via "
    r"(P2P|SHM|direct shared memory|(?:COLL)?NET/[^/\n]+)(.*)"
)
_NEEDS_PREPARING = {"activate", "workdir", "python", "torch"}


@dataclass(frozen=True)
class NodeBandwidth:
    name: str
    bus: float | None  # With its best partner. None with fewer than three nodes.
    slow: bool
    transports: tuple[str, ...]  # NCCL's, such as P2P, SHM, NET/Socket or NET/IB/GDRDMA.


@dataclass(frozen=True)
class Bandwidth:
    backend: str  # nccl or gloo
    ranks: int
    size: int  # Bytes in each all-reduce.
    bus: float  # Bytes a second, among all ranks. 0 with one rank.
    nodes: tuple[NodeBandwidth, ...]


def measure(
    spec: Spec, found: Survey, cluster: Cluster, launch: Callable[[Spec], Run]
) -> tuple[Bandwidth | None, tuple[Problem, ...]]:
    """`launch` starts a spec on `cluster`. What goes wrong is returned, not raised."""
    nodes = len(spec.nodes)
    shares, facts = found.shares[:nodes], found.facts[:nodes]
    on_gpus = all(
        share.gpus and (one["cuda"] or one["gpus"]["amd"])
        for share, one in zip(shares, facts, strict=True)
    )
    backend = "nccl" if on_gpus else "gloo"
    for node in spec.nodes:
        cluster.listener(Step(node.name, "measuring bandwidth"))
    cluster.listener = ignore  # The launch would repeat the steps and warnings of the check.
    try:
        with tempfile.TemporaryDirectory(prefix="ddplaunch-") as folder:
            logs = _run(allreduce_spec(spec, found, backend, folder), cluster, launch)
    except ClusterError as error:
        return None, tuple(_problems(spec, error))
    result = interpret(logs, backend, sum(share.procs for share in shares))
    return result, tuple(findings(result, found))


def allreduce_spec(spec: Spec, found: Survey, backend: str, folder: str) -> Spec:
    """It has its own name and `folder`, so that it is never taken for one of the spec's runs."""
    nodes = (
        replace(node, setup=None, workdir=node.workdir if facts["disk"]["exists"] else "~")
        for node, facts in zip(spec.nodes, found.facts, strict=False)
    )
    return Spec(
        f"{spec.name}-bandwidth",
        folder,
        tuple(nodes),
        ("-B", "-c", inspect.getsource(allreduce), backend),
        pass_env=spec.pass_env,
        rendezvous=spec.rendezvous,
        network=spec.network,
        local_rank_arg=False,
        stop_grace=1.0,
        node_timeout=min(spec.longest_silence, 20.0),
        hang_timeout=STEP_TIMEOUT,
    )


def interpret(logs: Mapping[str, str], backend: str, ranks: int) -> Bandwidth:
    """`logs` is what each node's ranks printed, the head's first."""
    result = json.loads(_RESULT.findall(next(iter(logs.values())))[-1])
    speeds, slow = result["nodes"] or [None] * len(logs), allreduce.slow(result["nodes"])
    nodes = (
        NodeBandwidth(name, speeds[index], index in slow, transports(log))
        for index, (name, log) in enumerate(logs.items())
    )
    return Bandwidth(backend, ranks, result["size"], result["bus"], tuple(nodes))


def transports(log: str) -> tuple[str, ...]:
    """From the connections that NCCL made. `Using network` only names what it would use."""
    names = {
        way.replace("direct shared memory", "SHM") + "/GDRDMA" * ("/GDRDMA" in rest)
        for way, rest in _CONNECTION.findall(log)
    }
    return tuple(sorted(names))


def findings(result: Bandwidth, found: Survey) -> Iterator[Problem]:
    for node, facts in zip(result.nodes, found.facts, strict=False):
        if node.slow:
            share = (node.bus or 0) / median_high(other.bus or 0 for other in result.nodes)
            yield Problem(
                node.name,
                f"It reaches {share:.0%} of the usual bandwidth, and sets the pace for all.",
                "Check its link's speed and what else runs there, or `--exclude` it.",
                warning=True,
            )
        fabric = any(port["state"] == "ACTIVE" for port in facts["rdma"]["ports"])
        if fabric and "NET/Socket" in node.transports and found.rdma:
            yield Problem(
                node.name,
                "NCCL fell back to TCP, though an RDMA port is active.",
                "Install rdma-core (on EFA, aws-ofi-nccl), and check any NCCL_IB_* or NCCL_NET "
                "variable. If TCP is what you want, set `infiniband: off`.",
                warning=True,
            )


def _run(spec: Spec, cluster: Cluster, launch: Callable[[Spec], Run]) -> dict[str, str]:
    def existing(node: Node) -> tuple[str, str]:
        return node.name, cluster.visit(node, lambda agent: agent.call(erase.existing_folder))

    existed = dict(each(existing, spec.nodes))
    with ExitStack() as stack:
        try:
            run = launch(spec)
        except BaseException:  # A failed launch closes the cluster. Some nodes may have started.
            for record in records(spec.folder):
                _remove_run(stack.enter_context(Cluster()), record, existed)
            raise
        stack.callback(_remove_run, cluster, run.record, existed)
        return _logs(run)


def _logs(run: Run) -> dict[str, str]:
    printed: defaultdict[str, defaultdict[str, bytes]] = defaultdict(lambda: defaultdict(bytes))
    with closing(run.events()) as events:
        for event in events:
            if isinstance(event, Output) and event.stream == "stdout":
                printed[event.node][event.source] += event.data
            elif isinstance(event, Problem):  # Such as a lost link, for which `events` would wait.
                what = f"The all-reduce was given up. {event.what}"
                raise ClusterError(Problem(event.where, what, "Check that node, then retry."))
    verdict = run.verdict or run.wait()
    if verdict.failure:
        raise ClusterError(_failed(verdict.failure))
    if verdict.state != "succeeded":
        raise ClusterError(Problem("", f"The all-reduce was {verdict.state}.", "Try it again."))
    return {
        node.name: b"\n".join(printed[node.name].values()).decode(errors="replace")
        for node in run.record.spec.nodes
    }


def _remove_run(cluster: Cluster, record: Record, existed: dict[str, str]) -> None:
    """A node that cannot be reached stops its ranks by itself, and prunes their files later."""

    def erase_on(node: Node) -> None:
        place = record.key(node.name), record.id, existed[node.name]
        cluster.visit(node, lambda agent: agent.call(erase.erase, *place))

    nodes = record.spec.nodes
    failures = attempt_each(erase_on, nodes)  # A broken connection shows only once it is used.
    attempt_each(erase_on, [node for node, failed in zip(nodes, failures, strict=True) if failed])


def _failed(failure: Failure) -> Problem:
    lines = [f"The all-reduce failed: {failure.summary}", *failure.last_lines[-4:], failure.cause]
    fix = failure.fix or "Your job would meet the same: `ddplaunch up` shows all of its output."
    if failure.stacks:
        lines += [group.summary for group in failure.stacks]
        fix = "If the ranks wait for each other, try `infiniband: off` or another `interface`."
    return Problem(failure.node, "\n".join(filter(None, lines)), fix)


def _problems(spec: Spec, error: ClusterError) -> Iterator[Problem]:
    step = "`ddplaunch sync`" if spec.sync else None
    if any(node.setup for node in spec.nodes):
        step = "`ddplaunch up --set 'run=-c pass'`, which prepares the nodes and runs no job"
    for problem in error.problems:
        if step and problem.check in _NEEDS_PREPARING:
            what = f"The bandwidth cannot be measured until the node is prepared. {problem.what}"
            yield Problem(problem.where, what, f"Run {step}; then check again.")
        elif not problem.warning:
            yield problem
