"""Joins the files of several nodes into one folder, if they agree wherever they overlap."""

from __future__ import annotations

from collections import Counter
from pathlib import PurePosixPath

from ddplaunch.errors import ClusterError, Problem
from ddplaunch.node.files.pull import File
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import each
from ddplaunch.workdir.pull.download import digests

_MOST_CLASHES = 10


class Clash(ClusterError):
    """Nodes have different files of one name."""


def one_of_each(listings: dict[Agent, list[File]]) -> dict[Agent, list[File]]:
    """Leaves each name with the first node that has it."""
    copies = Counter((file.name, file.size) for files in listings.values() for file in files)

    def contents(agent: Agent) -> dict[str, object]:
        files = listings[agent]
        doubtful = [file for file in files if copies[file.name, file.size] > 1 and not file.link]
        digest = dict(zip(doubtful, digests(agent, doubtful), strict=True))
        return {file.name: (file.size, file.link, digest.get(file)) for file in files}

    nodes = [agent.node.name for agent in listings]
    changing = {file.name for files in listings.values() for file in files if file.is_being_written}
    if problems := _clashes(dict(zip(nodes, each(contents, listings), strict=True)), changing):
        raise Clash(*problems[:_MOST_CLASHES])
    first: dict[str, Agent] = {}
    return {
        agent: [file for file in files if first.setdefault(file.name, agent) is agent]
        for agent, files in listings.items()
    }


def _clashes(contents: dict[str, dict[str, object]], changing: set[str]) -> list[Problem]:
    """`contents` has, by node and name, a value that is equal for equal files."""
    first: dict[str, tuple[str, object]] = {}
    problems: dict[str, Problem] = {}
    for node, files in contents.items():
        folders = {
            str(folder): "folder" for name in files for folder in PurePosixPath(name).parents
        }
        for name, content in {**folders, **files}.items():
            other, expected = first.setdefault(name, (node, content))
            if content != expected:
                what = f"{name} differs from the one on {other}, so they cannot be merged."
                fix = "Pull without `--merge`, or with a pattern that leaves it out."
                if name in changing:
                    fix = f"It is being written. {fix}"
                problems.setdefault(name, Problem(node, what, fix))
    return list(problems.values())
