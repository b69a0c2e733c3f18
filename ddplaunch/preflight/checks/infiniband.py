"""Whether NCCL uses InfiniBand, RoCE or EFA. A broken fabric is refused, never quietly dropped."""

from __future__ import annotations

from collections.abc import Collection

from ddplaunch.errors import Problem
from ddplaunch.node.facts.rdma import Port
from ddplaunch.preflight.checks.evidence import Evidence, Findings, Inspected, outliers
from ddplaunch.units import size

NAME = "infiniband"
ENOUGH_MEMLOCK = 1 << 30
_DISABLE = "NCCL_IB_DISABLE"
_USE_TCP = "To train over TCP, which is slower, set `infiniband: off`."


def variables(evidence: Evidence, skip: Collection[str] = ()) -> dict[str, str]:
    """One setting for all nodes, since two ends with different transports cannot connect."""
    nodes = evidence.nodes
    if _is_off(evidence):
        return {_DISABLE: "1", "NCCL_NET": "Socket"}  # Plug-ins, such as EFA's, ignore the first.
    if any(one.node.infiniband == "on" for one in nodes):
        return {_DISABLE: "0"}
    usable = all(map(_active, nodes))
    if usable and evidence.probed.network.on_loopback and NAME not in skip:
        usable = not any(map(_lacks_memlock, nodes))
    return {} if usable else {_DISABLE: "1"}


def fabric(evidence: Evidence) -> Findings:
    nodes = evidence.nodes
    required = [one for one in nodes if one.node.infiniband == "on"]
    if _is_off(evidence):
        for one in required:
            what = "`infiniband` is on here, but another node or `network: ssh` turns it off."
            yield one.problem(what, "Give all nodes the same setting.")
        return
    if evidence.probed.network.on_loopback and not required:
        return
    # A port in INIT or ARMED has a live cable, so a fabric is there.
    cabled = any(p["state"] != "DOWN" and p["openable"] for one in nodes for p in _ports(one))
    if not cabled and not required:
        for one in nodes:
            if any(p["state"] == "ACTIVE" and p["link"] != "Ethernet" for p in _ports(one)):
                yield _unopenable(one, warning=True)
    elif not required and not all(map(_ports, nodes)):
        # Many plain Ethernet cards can do RoCE, so those alone are no sign of a fabric.
        doubtful = all(p["link"] == "Ethernet" for one in nodes for p in _active(one))
        for one in nodes:
            if not _ports(one):
                what = "It has no InfiniBand or RoCE adapter, while other nodes have."
                if doubtful:
                    what += " The whole job will use TCP."
                yield one.problem(what, f"Load its driver, or leave it out. {_USE_TCP}", doubtful)
    else:
        for one in nodes:
            yield from _broken(one)
        yield from _unequal([one for one in nodes if _active(one)])


def _broken(one: Inspected) -> Findings:
    ports, active, rdma = _ports(one), _active(one), one.facts["rdma"]
    if not ports:
        what = "`infiniband` is on, and the node has no adapter under /sys/class/infiniband."
        yield one.problem(what, f"Load its driver. {_USE_TCP}")
    elif not any(port["state"] == "ACTIVE" for port in ports):
        states = ", ".join(f"{port['name']} is {port['state']}" for port in ports)
        down = all(port["state"] == "DOWN" for port in ports)
        repair = "Check the cable and the switch" if down else "Start the subnet manager (opensm)"
        what = f"No InfiniBand port is active: {states}."
        yield one.problem(what, f"{repair}, until `ibstat` says Active. {_USE_TCP}")
    elif not active:
        yield _unopenable(one, warning=False)
    if ports and _lacks_memlock(one):
        yield one.problem(
            f"Locked memory is limited to {size(rdma['memlock'] or 0, binary=True)}, "
            "too little for InfiniBand: `ibv_reg_mr` would fail.",
            "Set `memlock` to unlimited in /etc/security/limits.conf, or start the container with "
            f"`--ulimit memlock=-1`. {_USE_TCP}",
        )
    efa = any(port["link"] == "EFA" for port in active)
    library, package = ("libnccl-net", "aws-ofi-nccl") if efa else ("libibverbs", "rdma-core")
    if active and one.share.gpus and library not in rdma["libraries"]:
        yield one.warning(
            f"{library} is not found, so NCCL would fall back to TCP without a word.",
            f"Install {package}, or add its folder to `env.LD_LIBRARY_PATH`.",
        )


def _unequal(nodes: list[Inspected]) -> Findings:
    def links(one: Inspected) -> frozenset[str]:
        return frozenset(port["link"] for port in _active(one))

    for one, usual in outliers(nodes, links):
        if not links(one) & links(usual):
            mine, theirs = (" and ".join(sorted(links(node))) for node in (one, usual))
            what = f"Its active RDMA ports are {mine}, and {usual.node.name}'s are {theirs}."
            yield one.problem(what, f"Bring up the same fabric on every node. {_USE_TCP}")
    most = max(nodes, key=lambda one: len(_active(one)), default=None)
    for one in nodes:
        if most and len(_active(one)) < len(_active(most)):
            yield one.warning(
                f"It has fewer active RDMA ports ({len(_active(one))}) than {most.node.name} "
                f"({len(_active(most))}), and the slowest node sets the pace.",
                "Look for a port that is down with `ibstat`.",
            )


def _unopenable(one: Inspected, warning: bool) -> Problem:
    return one.problem(
        "InfiniBand is active, but its devices under /dev/infiniband cannot be opened.",
        f"Load ib_uverbs, or start the container with `--device /dev/infiniband`. {_USE_TCP}",
        warning,
    )


def _is_off(evidence: Evidence) -> bool:
    return evidence.spec.network == "ssh" or any(
        one.node.infiniband == "off" or one.user_variables.get(_DISABLE) == "1"
        for one in evidence.nodes
    )


def _ports(one: Inspected) -> list[Port]:
    return one.facts["rdma"]["ports"]


def _active(one: Inspected) -> list[Port]:
    return [port for port in _ports(one) if port["state"] == "ACTIVE" and port["openable"]]


def _lacks_memlock(one: Inspected) -> bool:
    limit = one.facts["rdma"]["memlock"]
    return limit is not None and limit < ENOUGH_MEMLOCK
