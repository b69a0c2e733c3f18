"""Whether NCCL uses InfiniBand, RoCE or EFA. A broken fabric is refused, never quietly dropped."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from ddplaunch.errors import Problem
from ddplaunch.preflight.checks import adapters
from ddplaunch.preflight.checks.adapters import EFA, HCA, INFINIBAND, ROCE, active, ports
from ddplaunch.preflight.checks.evidence import Evidence, Findings, Inspected
from ddplaunch.units import size

NAME = "infiniband"
ENOUGH_MEMLOCK = 1 << 30
ORDINARY_PORTS = 4  # Two cards of two ports. A node with more was built for RoCE.
_DISABLE, _NET = "NCCL_IB_DISABLE", "NCCL_NET"
_NO_VERBS = {_DISABLE: "1", "NCCL_IBEXT_DISABLE": "1"}  # NVIDIA's plug-in has its own switch.
_SOCKETS = {_DISABLE: "1", _NET: "Socket"}  # Every plug-in obeys the second.
_USE_TCP = "To train over TCP, which is slower, set `infiniband: off`."
_IF_MEANT = "If TCP is what you want, set `infiniband: off`."


@dataclass(frozen=True)
class Transport:
    """One for all nodes, since two ends with different transports cannot connect."""

    link: str | None  # None where no RDMA is used.
    variables: dict[str, str] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()
    reason: str = ""  # Why `variables` replace what a node had set.

    def variables_for(self, one: Inspected) -> dict[str, str]:
        if self.link in (INFINIBAND, ROCE) and _mixes_links(one, self.link):
            names = ",".join(port["name"] for port in active(one, self.link))
            return {**self.variables, HCA: f"={names}"}
        if not self.reason:  # Nothing depends on them, so a node's own value stays.
            return {k: v for k, v in self.variables.items() if k not in one.presets}
        return self.variables


def check(evidence: Evidence) -> Findings:
    transport = choose(evidence)
    yield from transport.problems
    for one in evidence.nodes if evidence.uses_gpus else ():
        for name, value in transport.variables_for(one).items():
            reason = "NCCL cannot mix kinds of link" if name == HCA else transport.reason
            if reason:
                yield from one.conflict(name, value, reason)


def choose(evidence: Evidence, skip: Collection[str] = ()) -> Transport:
    nodes = evidence.nodes
    demanding = [one for one in nodes if one.node.infiniband == "on"]
    if evidence.spec.network == "ssh" or any(one.node.infiniband == "off" for one in nodes):
        what = "`infiniband` is on here, but another node or `network: ssh` turns it off."
        refusals = (one.problem(what, "Give all nodes the same setting.") for one in demanding)
        return Transport(None, _SOCKETS, tuple(refusals), "the spec asks for TCP")
    link = adapters.fabric(nodes)
    if not demanding and (evidence.probed.network.on_loopback or not evidence.uses_gpus):
        if link and evidence.uses_gpus and NAME not in skip and any(map(_lacks_memlock, nodes)):
            return Transport(None, _NO_VERBS, (), "too little memory may be locked")
        return Transport(None, {} if link else {_DISABLE: "1"})
    if switched_off := _switched_off(nodes, link, bool(demanding)):
        return switched_off
    required = bool(demanding) or any(map(_names_verbs, nodes))
    if not link and not required:
        return Transport(None, {_DISABLE: "1"}, tuple(p for one in nodes for p in _unused(one)))

    link = link or INFINIBAND
    faults = [problem for one in nodes for problem in _broken(one, link)]
    doubts = [problem for one in nodes for problem in _lacks_library(one, link)]
    # Many plain Ethernet cards can do RoCE, so those alone are no sign of a fabric.
    ordinary = link == ROCE and all(len(active(one, link)) <= ORDINARY_PORTS for one in nodes)
    if ordinary and not required and NAME not in skip and (faults or doubts):
        return Transport(None, _NO_VERBS, _on_tcp(faults + doubts), "RoCE does not work here")
    problems = (*faults, *doubts, *_fewer_ports(nodes, link))
    if not all(active(one, link) for one in nodes):
        return Transport(None, _NO_VERBS, problems)
    if demanding and link != EFA:
        return Transport(link, {_DISABLE: "0"}, problems, "`infiniband` is on")
    return Transport(link, {}, problems)


def _switched_off(nodes: tuple[Inspected, ...], link: str | None, on: bool) -> Transport | None:
    """What becomes of the job if a variable on some node turns NCCL away from the fabric."""
    works = bool(link) and not any(any(_broken(one, link or "")) for one in nodes)
    # EFA never uses NCCL's own verbs, and a plug-in on every node takes their place.
    bypassed = link == EFA or ((works or not link) and all(map(_plugin_is_on, nodes)))
    found = [(one, _NET) for one in nodes if one.setting(_NET).lower() == "socket"]
    variables = _SOCKETS if found else _NO_VERBS
    for one in () if bypassed else nodes:
        if _is_set(one, _DISABLE) and not (on and _DISABLE in one.presets):
            found.append((one, _DISABLE))
    if not found:
        return None
    problems = (
        one.problem(
            f"{one.label(name)} turns {title(link or INFINIBAND)} off, so the job would use TCP.",
            f"Remove that setting. {_IF_MEANT}",
            warning=not on,
        )
        for one, name in found
        if works or on
    )
    if not link and not any(map(adapters.has_plugin, nodes)):
        return Transport(None, {_DISABLE: "1"}, tuple(problems))
    return Transport(None, variables, tuple(problems), "all nodes must use TCP if one does")


def title(link: str) -> str:
    return "RoCE" if link == ROCE else link


def _broken(one: Inspected, link: str) -> Findings:
    own = ports(one, link)
    if not own:
        if any(port["link"] == link for port in one.facts["rdma"]["ports"]):
            yield one.problem(_selects_nothing(one), f"Correct or remove it. {_USE_TCP}")
        else:
            what = f"It has no {title(link)} adapter under /sys/class/infiniband."
            yield one.problem(what, f"Load its driver, or leave the node out. {_USE_TCP}")
    elif not any(port["state"] == "ACTIVE" for port in own):
        states = ", ".join(f"{port['name']} is {port['state']}" for port in own)
        down = all(port["state"] == "DOWN" for port in own)
        repair = "Check the cable and the switch" if down else "Start the subnet manager (opensm)"
        what = f"No {title(link)} port is active: {states}."
        yield one.problem(what, f"{repair}, until `ibstat` says Active. {_USE_TCP}")
    elif not active(one, link):
        yield _unopenable(one, link)
    if own and _lacks_memlock(one):
        limit = size(one.facts["rdma"]["memlock"] or 0, binary=True)
        yield one.problem(
            f"Locked memory is limited to {limit}, too little for {title(link)}: "
            "`ibv_reg_mr` would fail.",
            "Set `memlock` to unlimited in /etc/security/limits.conf, or start the container with "
            f"`--ulimit memlock=-1`. {_USE_TCP}",
        )


def _lacks_library(one: Inspected, link: str) -> Findings:
    """Only a doubt: the loader may know of folders that we do not."""
    library, package = "libibverbs", "rdma-core"
    if link == EFA:
        library, package = "libnccl-net", "aws-ofi-nccl"
    if active(one, link) and one.share.gpus and library not in one.facts["rdma"]["libraries"]:
        yield one.warning(
            f"{library} is not found, and NCCL cannot use {title(link)} without it.",
            f"Install {package}, or add its folder to `env.LD_LIBRARY_PATH`.",
        )


def _unused(one: Inspected) -> Findings:
    """Why a cluster with adapters has no fabric."""
    everything = one.facts["rdma"]["ports"]
    hidden = [p for p in ports(one) if p["state"] == "ACTIVE" and p["link"] != ROCE]
    if hidden:
        yield replace(_unopenable(one, hidden[0]["link"]), warning=True)
    elif any(map(adapters.is_active, everything)):
        what = f"{_selects_nothing(one)} The whole job will use TCP."
        yield one.warning(what, f"Correct or remove it. {_IF_MEANT}")
    elif sum(port["state"] == "DOWN" for port in ports(one, INFINIBAND)) > 1:
        what = "All of its InfiniBand ports are down. The whole job will use TCP."
        yield one.warning(what, f"Check the cables and the switch. {_IF_MEANT}")


def _fewer_ports(nodes: tuple[Inspected, ...], link: str) -> Findings:
    most = max(nodes, key=lambda one: len(active(one, link)))
    for one in nodes:
        if 0 < len(active(one, link)) < len(active(most, link)):
            yield one.warning(
                f"It has fewer active RDMA ports ({len(active(one, link))}) than {most.node.name} "
                f"({len(active(most, link))}), and the slowest node sets the pace.",
                "Look for a port that is down with `ibstat`.",
            )


def _on_tcp(problems: Iterable[Problem]) -> tuple[Problem, ...]:
    return tuple(
        Problem(
            problem.where,
            f"{problem.what} The whole job will use TCP.",
            f"{problem.fix.removesuffix(_USE_TCP).strip()} {_IF_MEANT}",
            warning=True,
        )
        for problem in problems
    )


def _unopenable(one: Inspected, link: str) -> Problem:
    return one.problem(
        f"{title(link)} is active, but its devices under /dev/infiniband cannot be opened.",
        f"Load ib_uverbs, or start the container with `--device /dev/infiniband`. {_USE_TCP}",
    )


def _selects_nothing(one: Inspected) -> str:
    return f"{one.label(HCA)} selects no working RDMA port."


def _mixes_links(one: Inspected, link: str) -> bool:
    return any(port["link"] != link for port in active(one))


def _names_verbs(one: Inspected) -> bool:
    """NCCL does not fall back from the transport that NCCL_NET names."""
    return one.setting(_NET).lower().startswith(("ib", "gib"))


def _plugin_is_on(one: Inspected) -> bool:
    return adapters.has_plugin(one) and not _is_set(one, "NCCL_IBEXT_DISABLE")


def _is_set(one: Inspected, switch: str) -> bool:
    """NCCL reads a number, and takes anything else for 0."""
    return one.setting(switch).strip().lstrip("0")[:1].isdigit()


def _lacks_memlock(one: Inspected) -> bool:
    limit = one.facts["rdma"]["memlock"]
    return limit is not None and limit < ENOUGH_MEMLOCK
