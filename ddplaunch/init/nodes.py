"""The order of a draft's nodes, and the number of ranks on each."""

from __future__ import annotations

from typing import Any

from ddplaunch.errors import Problem, SpecError
from ddplaunch.init.draft import Draft
from ddplaunch.spec import ranges
from ddplaunch.spec.invalid import reported_at, shown
from ddplaunch.spec.login import Login, logins


def node_entries(draft: Draft) -> tuple[list[dict[str, Any]], list[Login]]:
    """The entries of `nodes`, and each node's login. Shared settings go to `draft.keys`."""
    if not draft.hosts:
        fix = 'Add them, as in `ddplaunch init gpu1 gpu2`, "ssh -p 2222 root@HOST" or `local`.'
        raise SpecError(Problem("", "No host was given.", fix))
    with reported_at("", "The list of hosts"):
        ranges.limit(sum(map(ranges.count, draft.hosts)))
    found = {host: logins(host) for host in draft.hosts}
    all_logins = [login for each in found.values() for login in each]
    if draft.node_count not in (None, len(all_logins)):
        what = f"The job was set for {draft.node_count} nodes, and the spec has {len(all_logins)}."
        draft.note("", what, "Check `nodes`.")
    if draft.keys.get("min_nodes", 0) > len(all_logins):
        del draft.keys["min_nodes"]
    port = draft.keys.get("rendezvous", {}).get("port")
    if port and any(login.ssh_port == port for login in all_logins):
        del draft.keys["rendezvous"]["port"]
        draft.note("", f"The master port, {port}, is an SSH port, so a free one is chosen instead.")

    order = _head_first(draft, found)
    procs = _procs(draft, order, len(all_logins))
    if len(set(procs.values())) == 1:
        draft.keys["procs"] = procs[order[0]]
        return [{"host": host} for host in order], all_logins
    draft.keys.pop("procs", None)
    return [{"host": h, "procs": procs[h]} if procs[h] else {"host": h} for h in order], all_logins


def _head_first(draft: Draft, found: dict[str, tuple[Login, ...]]) -> list[str]:
    order = sorted(found, key=lambda host: found[host][0].host != draft.head)
    named = draft.head and "$" not in draft.head and draft.head not in ("localhost", "127.0.0.1")
    if named and found[order[0]][0].host != draft.head:
        draft.note(
            "",
            f"The master address {shown(str(draft.head))} was not carried over: "
            "the first node is the head, and its address is found for you.",
            "Put the master first in `nodes`; set its `address` to force one.",
        )
    return order


def _procs(draft: Draft, order: list[str], count: int) -> dict[str, int | None]:
    if len(draft.procs_by_node) == len(order) == count:
        return dict(zip(order, draft.procs_by_node, strict=True))
    if len(set(draft.procs_by_node)) > 1:
        what = f"The nodes' own numbers of ranks, {draft.procs_by_node}, were not carried over."
        draft.note("", what, "Give one host for each command.")
    each, total = draft.keys.get("procs"), draft.total_procs
    if each is None and total and all(draft.hosts.values()):
        slots = sum(ranges.count(host) * (n or 0) for host, n in draft.hosts.items())
        if slots != total:
            what = f"The job had {total} processes, and the hosts have {slots} slots: all are used."
            draft.note("", what, "Lower `procs` to use fewer.")
    elif each is None and total:
        machines = draft.node_count or count
        each, left = divmod(total, machines)
        if left:
            what = f"{total} processes in all do not divide among {machines} nodes."
            raise SpecError(Problem("", what, "Correct the total, or the number of nodes."))
    return {host: each or draft.hosts[host] for host in order}
