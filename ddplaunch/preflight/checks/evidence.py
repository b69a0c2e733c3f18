"""What the checks judge."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ddplaunch.errors import Problem
from ddplaunch.node.facts.gather import Facts
from ddplaunch.node.facts.interfaces import Address
from ddplaunch.node.facts.nccl import Preset
from ddplaunch.preflight.devices import Share
from ddplaunch.preflight.network import Network, Outcomes
from ddplaunch.spec.resolved import Node, Spec

Findings = Iterator[Problem]


@dataclass(frozen=True)
class Inspected:
    node: Node
    facts: Facts
    share: Share
    user_variables: dict[str, str]  # Those of ddplaunch's that `env` or `pass_env` overrides.
    clock: tuple[float, float] = (0, 0)  # The least and most that it is ahead of the launcher's.
    script: str = ""  # The text of the shell script that `run` names. It may hold secrets.
    presets: dict[str, Preset] = field(default_factory=dict)

    def setting(self, name: str) -> str:
        """A variable as NCCL would see it under bare torchrun. Show `label` in its place."""
        preset = self.presets.get(name)
        return self.user_variables.get(name, preset["value"] if preset else "")

    def label(self, name: str) -> str:
        return self.presets[name]["label"] if name in self.presets else origin(self.node, name)

    def conflict(self, name: str, value: str, reason: str) -> Findings:
        """A line if the job needs `value`, and something else has been set."""
        if self.setting(name).lower() in ("", value.lower()):
            return
        if name in self.presets:
            what = f"{self.label(name)} is replaced by {value}: {reason}."
            yield self.warning(what, "To keep it all the same, set it in `env`.")
        else:
            what = f"{self.label(name)} is kept, but {reason}."
            yield self.warning(what, f"Leave it out, and the job gets {value}.")

    def problem(self, what: str, fix: str, warning: bool = False) -> Problem:
        return Problem(self.node.name, what, fix, warning=warning)

    def warning(self, what: str, fix: str) -> Problem:
        return self.problem(what, fix, warning=True)

    def not_set_by_user(self, variables: dict[str, str]) -> dict[str, str]:
        return {name: text for name, text in variables.items() if name not in self.user_variables}


@dataclass(frozen=True)
class Probed:
    """The network, with the outcome of every dial that was tried on it."""

    network: Network
    outcomes: Outcomes

    @cached_property
    def chosen(self) -> list[Address | None]:
        return self.network.choose(self.outcomes)


@dataclass(frozen=True)
class Evidence:
    spec: Spec
    nodes: tuple[Inspected, ...]
    probed: Probed
    prepared: bool = True  # Whether `sync` and `setup` have run.

    @cached_property
    def uses_gpus(self) -> bool:
        return any(
            one.share.gpus or (one.facts["gpus"]["error"] and one.node.gpus not in (0, ()))
            for one in self.nodes
        )

    @cached_property
    def with_final_software(self) -> list[Inspected]:
        """The nodes whose python and packages are those that the job will get."""
        if self.spec.launch:  # The script may choose others.
            return []
        working = (one for one in self.nodes if not one.facts["refusal"])
        return [one for one in working if self.prepared or not _software_may_change(one)]


def outliers(
    nodes: Sequence[Inspected], trait: Callable[[Inspected], object]
) -> Iterator[tuple[Inspected, Inspected]]:
    """Each node that differs from the majority, with a node of the majority. None never differs."""
    known = [one for one in nodes if trait(one) is not None]
    if counts := Counter(map(trait, known)):
        usual = max(known, key=lambda one: counts[trait(one)])
        yield from ((one, usual) for one in known if trait(one) != trait(usual))


def origin(node: Node, variable: str) -> str:
    return f"`env.{variable}`" if variable in node.env else f"{variable} from `pass_env`"


def _software_may_change(one: Inspected) -> bool:
    """`setup` may change anything. `sync` may bring an environment that the spec points to."""
    node = one.node
    points = node.activate or node.python or node.env.keys() & {"PATH", "PYTHONPATH"}
    return bool(node.setup or (points and not one.facts["torch"]))
