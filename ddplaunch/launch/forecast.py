"""The checks of a launch that must wait for other runs, made while those go on."""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ddplaunch.errors import Problem
from ddplaunch.launch import claim, tunnels
from ddplaunch.launch.options import Options
from ddplaunch.node.files.sync import installed
from ddplaunch.node.relay import calls as relay
from ddplaunch.node.state import locks
from ddplaunch.preflight.checks import own_launcher
from ddplaunch.preflight.survey import Facts, Survey, survey
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import each
from ddplaunch.run.identity import script_files
from ddplaunch.run.record.folder import find_record
from ddplaunch.spec.resolved import Node, Spec
from ddplaunch.spec.secrets import conceal
from ddplaunch.workdir.sync.scan import Scan


class Forecast:
    """What the launch would be refused for, after the `old` runs have stopped."""

    def __init__(self, spec: Spec, old: list[str], scan: Scan | None, options: Options) -> None:
        self._spec = spec
        self._old = old
        self._old_specs = [record.spec for run in old if (record := find_record(spec, run))]
        self._options = options
        self._scan = scan
        self._files = scan.tree(before_reading=lambda _: None).signatures if scan else {}

    def survey(self, agents: Sequence[Agent], is_queued: bool = False) -> Survey:
        """A queued run waits for every holder, and not just for our own."""
        spec, skip = self._spec, set(self._options.skip_checks)
        prepared = all(each(self._stays_as_it_is, agents))
        holders = claim.holders(spec, agents, prepared)
        leaving = [holder for holder in holders if holder.is_own or is_queued]
        postponed = {"script"} if self._scan else set()
        if is_queued or any(old.rendezvous.port == spec.rendezvous.port for old in self._old_specs):
            postponed.add("port")
        if script := self._synced_shell_script():  # The nodes still have its old text.
            postponed.add("own-launcher")
        found = survey(spec, agents, prepared=prepared, skip=skip | postponed)
        problems = [
            *(holder.problem for holder in holders if holder not in leaving),
            *self._tunnel_problems(agents, found, prepared),
            *(problem for problem in found.problems if not _is_old_runs_load(problem, leaving)),
        ]
        if script and "own-launcher" not in skip:
            ranks = sum(share.procs for share in found.shares[: len(spec.nodes)])
            text = script.read_text(errors="replace")
            for node in spec.machines:
                refusals = own_launcher.judge(spec, node, ranks, script.name, text)
                problems += (replace(problem, check="own-launcher") for problem in refusals)
        if "script" not in skip and spec.entry and (self._scan or not prepared):
            pairs = zip(agents, found.facts, strict=True)
            problems += filter(
                None, each(lambda pair: self._missing_script(*pair, prepared), pairs)
            )
        return replace(found, problems=tuple(problems))

    def _has_new_setup(self, node: Node) -> bool:
        done = {(n.name, n.workdir, n.setup) for old in self._old_specs for n in old.machines}
        (shown,) = conceal(replace(self._spec, nodes=(node,), spares=())).nodes
        is_done = (node.name, node.workdir, shown.setup) in done
        # A new container lacks what `setup` has installed in the old one.
        return bool(self._options.setup and node.setup) and (not is_done or bool(node.image))

    def _stays_as_it_is(self, agent: Agent) -> bool:
        """Whether the job's environment is as `sync` and `setup` will leave it, by all signs."""
        node = agent.node
        if self._has_new_setup(node):
            return False
        if not self._scan:
            return True
        text = " ".join(filter(None, (node.setup, node.activate, node.python, *node.env.values())))
        named = {p: signature for p, signature in self._files.items() if p.split("/")[-1] in text}
        return agent.call(installed.signatures, list(named)) == named

    def _tunnel_problems(
        self, agents: Sequence[Agent], found: Survey, prepared: bool
    ) -> Iterator[Problem]:
        if not tunnels.needed(self._spec, found):
            return
        yield from tunnels.inspect(self._spec, agents, found, prepared)
        relays = each(lambda agent: agent.call(locks.peek, [relay.LOCK]), agents)
        for agent, holders in zip(agents, relays, strict=True):
            for refusal in (relay.in_use(one) for one in holders if one["run"] not in self._old):
                yield Problem(agent.node.name, refusal.what, refusal.fix)

    def _synced_shell_script(self) -> Path | None:
        """The local file, if `run` names a shell script that `sync` will bring."""
        if not (run := self._spec.run):
            return None
        name = os.path.normpath(own_launcher.given_to_shell(run) or run[0])
        if not self._scan or name not in self._files or name.endswith(".py"):
            return None
        path = Path(self._scan.sync.source, name)
        return path if path.is_file() else None

    def _missing_script(self, agent: Agent, facts: Facts, prepared: bool) -> Problem | None:
        node, words, workdir = agent.node, self._spec.entry, facts["workdir"]
        paths = [
            os.path.relpath(os.path.join(workdir, p), workdir) for p in script_files(self._spec)
        ]
        is_file = "/" in words[0] or words[0].endswith(".py")
        is_path = bool(self._spec.launch) or (words[0] != "-m" and is_file)
        if not paths or self._sync_brings(paths, at_any_depth=not is_path):
            return None
        if there := facts["entry"]["path"]:
            if not self._sync_removes(agent, os.path.relpath(there, workdir)):
                return None
            what = f"`{shlex.join(words)}` is no longer in your folder, so `sync` would remove it."
        else:
            if is_path:  # With `sync`, a `setup` that does not name it is unlikely to create it.
                is_named = words[0].split("/")[0] in (node.setup or "")
                may_come = self._has_new_setup(node) and (is_named or not self._scan)
            else:  # A module or a program may come with the job's python and packages.
                may_come = not facts["python_version"] or bool(node.setup and not prepared)
            if may_come:
                return None
            what = f"`{shlex.join(words)}` is not found from {workdir}"
            what += ", and `sync` does not bring it." if self._scan else "."
        fix = f"Correct `{'launch' if self._spec.launch else 'run'}`."
        return Problem(node.name, what, fix, check="script")

    def _sync_removes(self, agent: Agent, path: str) -> bool:
        if not self._scan or os.path.lexists(os.path.join(self._scan.sync.source, path)):
            return False
        return bool(agent.call(installed.signatures, [path]))

    def _sync_brings(self, paths: Collection[str], at_any_depth: bool) -> bool:
        endings = tuple(f"/{path}" for path in paths if at_any_depth)
        source = self._scan.sync.source if self._scan else ""
        return any(
            file in paths
            or file.endswith(endings)
            or (any(p.startswith(f"{file}/") for p in paths) and os.path.islink(f"{source}/{file}"))
            for file in self._files
        )


def _is_old_runs_load(problem: Problem, holders: list[claim.Holder]) -> bool:
    held = (gpu for h in holders if h.node == problem.where for gpu in h.gpus)
    return problem.check == "gpu-busy" and any(f"GPU {gpu} " in problem.what for gpu in held)
