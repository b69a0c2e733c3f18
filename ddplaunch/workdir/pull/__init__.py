"""`pull`: brings files back from the nodes, into a folder for each or merged into one."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar, cast

from ddplaunch.errors import ClusterError, Error, Problem, SpecError, problems_in
from ddplaunch.events import Listener, Notice
from ddplaunch.node.files import pull as remote
from ddplaunch.node.files.pull import File
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import attempt_each
from ddplaunch.spec.names import fold
from ddplaunch.units import size
from ddplaunch.workdir.pull.destination import Destination
from ddplaunch.workdir.pull.download import Download, Pulled, unreadable
from ddplaunch.workdir.pull.merge import one_of_each
from ddplaunch.workdir.pull.replacement import Replacements

__all__ = ["Incomplete", "PullReport", "Pulled", "pull"]

R = TypeVar("R")

FOLDER = "pulled"
QUIET = 2.0  # A file that is closed and has not changed for this long is no longer being written.


class Incomplete(ClusterError):
    """All that the nodes had and could give has come, but a node is lost or a path is missing."""

    lost: Collection[str] = ()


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
    unreachable: Mapping[str, Error] | None = None,
    has_ended: bool = False,
) -> PullReport:
    """Brings all that it can, and then raises ClusterError for whatever it could not.

    `unreachable` has the nodes that should have been among the `agents`, and why they are not. If
    the job `has_ended`, no file need be watched for changes.
    """
    if not patterns or not all(patterns):
        raise SpecError(Problem("", "No path was given.", "Name a file, a folder or a glob."))
    lost = dict(unreachable or {})
    listings, problems, missing = _find(agents, list(patterns), lost, 0 if has_ended else QUIET)

    def failure() -> ClusterError:
        error = (ClusterError if problems else Incomplete)(*_problems_of(lost), *problems, *missing)
        if isinstance(error, Incomplete):
            error.lost = list(lost)
        return error

    if not any(listings.values()) and (problems or lost or missing):
        raise failure()
    if merge:
        listings = one_of_each(listings)
    destination = Path(os.path.expanduser(destination))
    try:
        is_new = not destination.exists()
        with closing(Destination(destination)) as folder:
            # Or `sync` would send it all back.
            if is_new and (not merge or destination.name == FOLDER):
                (destination / ".gitignore").write_text("*\n")
            replacements = {pattern: Replacements() for pattern in patterns}
            downloads = {
                agent.node.name: Download(agent, folder, merge, replacements, listener)
                for agent in listings
            }
            _on_each(lambda agent: downloads[agent.node.name].run(listings[agent]), listings, lost)
            out_of_reach = _out_of_reach(folder, lost, listings, merge)
            for group in replacements.values():
                if problem := group.reason_to_wait(out_of_reach):
                    problems.append(problem)
                    continue
                for copy in group.ready:
                    downloads[copy.node].put_in_place(copy.file)
    except OSError as error:
        what = f"Cannot write in {destination}: {error.strerror}."
        raise SpecError(Problem("", what, "Correct that and pull again, which resumes.")) from None
    problems[:0] = (problem for download in downloads.values() for problem in download.problems)
    results = tuple(download.result() for download in downloads.values())
    if not (problems or lost or missing):
        return PullReport(destination, results)
    if (lost or missing) and (brought := [result for result in results if result.files]):
        amount, nodes = sum(one.bytes for one in brought), fold([one.node for one in brought])
        listener(Notice(f"Saved {size(amount)} from {nodes} in {destination}."))
    raise failure()


def _on_each(
    work: Callable[[Agent], R], agents: Iterable[Agent], lost: dict[str, Error]
) -> dict[Agent, R]:
    """A node on which `work` fails is added to `lost`, and holds up no other."""
    done = {}
    for agent, result in zip(agents, attempt_each(work, agents), strict=True):
        if isinstance(result, Error):
            lost[agent.node.name] = result
        else:
            done[agent] = result
    return done


def _problems_of(lost: dict[str, Error]) -> list[Problem]:
    problems = problems_in(lost.values())
    return [replace(p, what=f"Its files are missing from this pull. {p.what}") for p in problems]


def _out_of_reach(
    folder: Destination, lost: dict[str, Error], listings: dict[Agent, list[File]], merge: bool
) -> dict[str, str]:
    """The earlier copies that only a lost node could renew, by their names on it."""
    if not merge:
        return {n.removeprefix(f"{node}/"): node for node in lost for n in folder.names_from(node)}
    renewed = {f.name for a, files in listings.items() if a.node.name not in lost for f in files}
    return {name: node for node in lost for name in folder.names_from(node) if name not in renewed}


def _find(
    agents: Sequence[Agent], patterns: list[str], lost: dict[str, Error], quiet: float
) -> tuple[dict[Agent, list[File]], list[Problem], list[Problem]]:
    """The files, those that cannot be read, and the patterns that match nothing."""
    problems: list[Problem] = []
    missing: list[Problem] = []
    matched: set[str] = set()

    def find(agent: Agent) -> list[File]:
        files = []
        call = agent.begin(remote.find, patterns, quiet)
        for head, _ in call:
            found = cast(remote.Listed | remote.Unreadable, head)
            if found["kind"] == "unreadable":
                problems.append(unreadable(agent.node.name, found["why"]))
            else:
                files.append(File(*found["file"]))
        matched.update(call.result())
        return files

    listings = _on_each(find, agents, lost)
    fix = "Paths start at the workdir; `ddplaunch exec -- ls` shows what is there."
    for pattern in patterns:
        if listings and pattern not in matched:
            where = "any node that answered" if lost else "any node"
            missing.append(Problem("", f"Nothing matches `{pattern}` on {where}.", fix))
    return _with_shared_writers(listings), problems, missing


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
