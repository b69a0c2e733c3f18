"""Whether a run starts warm. It does on every node or on none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ddplaunch.launch.plan import Plan
from ddplaunch.node.core.plan import NodePlan
from ddplaunch.node.facts.read_ahead import read_ahead
from ddplaunch.node.facts.warm_safety import WarmSafety
from ddplaunch.preflight.survey import Survey
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import each
from ddplaunch.spec.command import python_flags, target
from ddplaunch.spec.resolved import Spec

DYNAMO_SINCE = [2, 1]  # From then on, an optimiser imports torch._dynamo.


def read_safeties(spec: Spec, agents: Sequence[Agent], survey: Survey) -> list[WarmSafety]:
    """Empty unless a warm start is asked for, and every node has torch and the script."""
    ready = (facts["torch"] and facts["entry"]["kind"] != "missing" for facts in survey.facts)
    is_wanted = spec.start == "warm" and not spec.launch
    if not is_wanted or not all(ready) or any(facts["refusal"] for facts in survey.facts):
        return []
    return each(lambda agent: agent.call(read_ahead, list(target(spec.run))), agents)


def obstacle(plan: Plan, safeties: Sequence[WarmSafety]) -> str | None:
    flags, _ = python_flags(plan.spec.run)
    found = [_obstacle(flags, *node) for node in zip(plan.nodes, safeties, strict=True)]
    for node, reason in zip(plan.spec.machines, found, strict=True):
        if reason:
            return reason if set(found) == {reason} else f"on {node.name}, {reason}"
    return None


def warmed(plan: Plan, safeties: Sequence[WarmSafety]) -> Plan:
    return replace(plan, nodes=tuple(map(_warmed, plan.nodes, safeties)))


def _obstacle(flags: list[str], node: NodePlan, safety: WarmSafety) -> str | None:
    if not node["is_python"]:
        return "`run` names an executable, not a Python script"
    for flag in flags:
        if flag.startswith("-") and set(flag) & set("EIS"):
            return f"python's {flag} keeps ddplaunch's start-up hook from running"
    return safety["obstacle"]


def _warmed(node: NodePlan, safety: WarmSafety) -> NodePlan:
    dynamo = ["torch._dynamo"] if safety["needs_dynamo"] and node["torch"] >= DYNAMO_SINCE else []
    return {**node, "warm": {"modules": ["torch", *dynamo], "sources": safety["sources"]}}
