"""Brings one node's files into the destination."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ddplaunch.errors import Problem
from ddplaunch.events import Listener, Step
from ddplaunch.node.files import pull as remote
from ddplaunch.node.files.pull import File
from ddplaunch.remote.agent import Agent
from ddplaunch.workdir.pull.destination import Destination, NotPulled, stays_inside


@dataclass(frozen=True)
class Pulled:
    node: str
    files: int  # Written, links included.
    bytes: int  # That travelled, so not what an interrupted pull had brought.
    skipped: int  # Already there.


class Download:
    """A file that cannot be brought is added to `problems`, and the others still come."""

    def __init__(
        self, agent: Agent, destination: Destination, folder: str, listener: Listener
    ) -> None:
        self.problems: list[Problem] = []
        self._agent = agent
        self._node = agent.node.name
        self._destination = destination
        self._folder = folder
        self._listener = listener
        self._files = self._bytes = self._skipped = 0

    def run(self, files: list[File]) -> Pulled:
        missing = self._missing(files)
        self._stream([file for file in missing if not file.link])
        for file in missing:
            if file.link:
                with self._noting(file):
                    self._finish(file)
        return Pulled(self._node, self._files, self._bytes, self._skipped)

    def _missing(self, files: list[File]) -> list[File]:
        missing, lookalikes = [], []
        for file in files:
            if file.link and not stays_inside(file.name, file.link):
                what = f"Skipped {file.name}, a link that leads out of the folder."
                fix = "Pull it by its exact name to get what it points to."
                self._listener(Problem(self._node, what, fix, warning=True))
                continue
            with self._noting(file):
                name = self._name(file)
                path, status = self._destination.root / name, self._destination.look(name)
                origin = status and self._destination.origin(name, status)
                if origin == self._origin(file) or (
                    status and stat.S_ISLNK(status.st_mode) and os.readlink(path) == file.link
                ):
                    self._skipped += 1
                elif not status or origin:
                    missing.append(file)
                elif stat.S_ISREG(status.st_mode) and status.st_size == file.size and not file.link:
                    lookalikes.append(file)
                else:
                    raise Destination.in_the_way(path)
        for file, digest in zip(lookalikes, digests(self._agent, lookalikes), strict=True):
            with self._noting(file):
                path = self._destination.root / self._name(file)
                if remote.digest(str(path), file.size) != digest:
                    raise Destination.in_the_way(path)
                self._skipped += 1
        return missing

    def _stream(self, files: list[File]) -> None:
        partials = [self._destination.partial(self._name(f), self._origin(f)) for f in files]
        offsets = [partial.stat().st_size if partial.exists() else 0 for partial in partials]
        total = sum(file.size for file in files) - sum(offsets)
        call = self._agent.begin(remote.stream, list(zip(files, offsets, strict=True)))
        frames, changed = iter(call), []
        for file, partial in zip(files, partials, strict=True):
            with partial.open("ab") as sink:
                while not (frame := next(frames)).head:
                    self._bytes += sink.write(frame.body)
                    self._listener(Step(self._node, "pulling", self._bytes, total))
            if "unreadable" in frame.head:
                self.problems.append(unreadable(self._node, frame.head["unreadable"]))
            elif frame.head["end"] != file.stamp:
                changed.append((file, partial))
            else:
                with self._noting(file):
                    self._finish(file)
        call.result()
        for file, partial in changed:
            with self._noting(file):
                # A log that has only grown is sound as far as it came.
                if digests(self._agent, [file]) != [remote.digest(str(partial), file.size)]:
                    partial.unlink()
                    raise NotPulled(
                        f"{file.name} changed while it was being pulled.", "Pull again."
                    )
                self._finish(file)

    def _finish(self, file: File) -> None:
        self._destination.finish(self._name(file), self._origin(file), file)
        self._files += 1

    def _name(self, file: File) -> str:
        return self._folder + file.name

    def _origin(self, file: File) -> str:
        return f"{self._node} {file.size} {file.stamp}"

    @contextmanager
    def _noting(self, file: File) -> Iterator[None]:
        try:
            yield
        except NotPulled as reason:
            self.problems.append(Problem(self._node, *reason.args))
        except OSError as error:
            what = f"Cannot write {self._name(file)}: {error.strerror}."
            self.problems.append(Problem(self._node, what, "Pull into another folder."))


def digests(agent: Agent, files: list[File]) -> list[str]:
    return agent.call(remote.digests, [(file.path, file.size) for file in files]) if files else []


def unreadable(node: str, why: str) -> Problem:
    return Problem(node, f"Cannot read {why}.", "Correct that, or pull less.")
