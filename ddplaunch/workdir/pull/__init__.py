"""`pull`: brings files back from the nodes, into a folder for each or merged into one."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from ddplaunch.errors import ClusterError, Problem, SpecError
from ddplaunch.events import Listener
from ddplaunch.node.files import pull as remote
from ddplaunch.node.files.pull import File
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import each
from ddplaunch.workdir.pull.destination import Destination
from ddplaunch.workdir.pull.download import Download, Pulled, unreadable
from ddplaunch.workdir.pull.merge import one_of_each
from ddplaunch.workdir.pull.replacement import Replacements

__all__ = ["PullReport", "Pulled", "pull"]

QUIET = 2.0  # A file that is closed and has not changed for this long is no longer being written.


@dataclass(frozen=True)
class PullReport:
    destination: Path
    nodes: tuple[Pulled, ...]


def pull(
    agents: Sequence[Agent],
    patterns: Sequence[str],
    destination: Path,
    listener: Listener,
    *,
    merge: bool = False,
) -> PullReport:
    """Brings all that it can, and then raises ClusterError for whatever it could not."""
    if not patterns or not all(patterns):
        raise SpecError(Problem("", "No path was given.", "Name a file, a folder or a glob."))
    listings, problems = _find(agents, list(patterns))
    if problems and not any(listings.values()):
        raise ClusterError(*problems)
    if merge:
        listings = one_of_each(listings)
    destination = Path(os.path.expanduser(destination))
    try:
        is_new = not destination.exists()
        with closing(Destination(destination)) as folder:
            if is_new and not merge:  # Or the next sync would send every node's copy to all.
                (destination / ".gitignore").write_text("*\n")
            replacements = {pattern: Replacements() for pattern in patterns}
            downloads = {
                agent.node.name: Download(agent, folder, merge, replacements, listener)
                for agent in agents
            }
            each(lambda agent: downloads[agent.node.name].run(listings[agent]), agents)
            for group in replacements.values():
                if problem := group.reason_to_wait():
                    problems.append(problem)
                    continue
                for copy in group.ready:
                    downloads[copy.node].put_in_place(copy.file)
    except OSError as error:
        what = f"Cannot write in {destination}: {error.strerror}."
        raise SpecError(Problem("", what, "Correct that and pull again, which resumes.")) from None
    problems[:0] = (problem for download in downloads.values() for problem in download.problems)
    if problems:
        raise ClusterError(*problems)
    return PullReport(destination, tuple(download.result() for download in downloads.values()))


def _find(
    agents: Sequence[Agent], patterns: list[str]
) -> tuple[dict[Agent, list[File]], list[Problem]]:
    problems: list[Problem] = []
    matched: set[str] = set()

    def find(agent: Agent) -> list[File]:
        files = []
        call = agent.begin(remote.find, patterns, QUIET)
        for head, _ in call:
            found = cast(remote.Listed | remote.Unreadable, head)
            if found["kind"] == "unreadable":
                problems.append(unreadable(agent.node.name, found["why"]))
            else:
                files.append(File(*found["file"]))
        matched.update(call.result())
        return files

    listings = dict(zip(agents, each(find, agents), strict=True))
    fix = "Paths start at the workdir; `ddplaunch exec -- ls` shows what is there."
    for pattern in patterns:
        if pattern not in matched:
            problems.append(Problem("", f"Nothing matches `{pattern}` on any node.", fix))
    return _with_shared_writers(listings), problems


def _with_shared_writers(listings: dict[Agent, list[File]]) -> dict[Agent, list[File]]:
    """On a shared disk, only the writer's own node sees that a file is open."""
    opened = {(f.name, f.inode) for files in listings.values() for f in files if f.is_open}
    return {
        agent: [
            f._replace(is_open=True, is_being_written=True) if (f.name, f.inode) in opened else f
            for f in files
        ]
        for agent, files in listings.items()
    }
