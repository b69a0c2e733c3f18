"""Brings one node's files into the destination."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from ddplaunch.errors import Problem
from ddplaunch.events import Listener, Step
from ddplaunch.node.files import pull as remote
from ddplaunch.node.files.pull import File
from ddplaunch.remote.agent import Agent
from ddplaunch.workdir.listing import some
from ddplaunch.workdir.pull import replacement
from ddplaunch.workdir.pull.destination import Destination, NotPulled, stays_inside
from ddplaunch.workdir.pull.formats import is_torn, is_whole
from ddplaunch.workdir.pull.replacement import SMALL, Copy, Replacements


@dataclass(frozen=True)
class Pulled:
    node: str
    files: int  # Written, links included.
    bytes: int  # That travelled, so not what an interrupted pull had brought.
    skipped: int  # Already there.
    unfinished: tuple[str, ...] = ()  # Copied as far as they went, but still being written.


class Download:
    """A file that cannot be brought is added to `problems`, and the others still come.

    One that would replace an earlier copy waits in `replacements`, by the pattern that matched it.
    """

    def __init__(
        self,
        agent: Agent,
        destination: Destination,
        merge: bool,
        replacements: Mapping[str, Replacements],
        listener: Listener,
    ) -> None:
        self.problems: list[Problem] = []
        self._agent = agent
        self._node = agent.node.name
        self._destination = destination
        self._folder = "" if merge else f"{self._node}/"
        self._replacements = replacements
        self._listener = listener
        self._files = self._bytes = self._skipped = 0
        self._unfinished: list[str] = []

    def run(self, files: list[File]) -> None:
        missing = self._missing(files)
        self._stream([file for file in missing if not file.link])
        for file in missing:
            if file.link:
                self._arrived(file)
        if self._unfinished:
            what = f"Still being written, so the copy may be incomplete: {some(self._unfinished)}."
            self._listener(Problem(self._node, what, replacement.BEING_WRITTEN, warning=True))

    def put_in_place(self, file: File) -> None:
        with self._reporting(file):
            self._destination.finish(self._name(file), self._origin(file), file)
            self._files += 1
            if file.is_being_written:
                self._unfinished.append(file.name)

    def result(self) -> Pulled:
        return Pulled(self._node, self._files, self._bytes, self._skipped, tuple(self._unfinished))

    def _missing(self, files: list[File]) -> list[File]:
        missing, same_size = [], {}
        for file in files:
            if file.link and not stays_inside(file.name, file.link):
                what = f"Skipped {file.name}, a link that leads out of the folder."
                fix = "Pull it by its exact name to get what it points to."
                self._listener(Problem(self._node, what, fix, warning=True))
                continue
            with self._reporting(file):
                path, status = self._path(file), self._destination.look(self._name(file))
                if not status:
                    missing.append(file)
                    continue
                origin = self._destination.origin(self._name(file), status)
                is_link = stat.S_ISLNK(status.st_mode)
                may_be_equal = stat.S_ISREG(status.st_mode) and status.st_size == file.size
                if is_link and os.readlink(path) == file.link:
                    self._skipped += 1
                elif origin == self._origin(file) and not file.is_being_written:
                    self._skipped += 1
                    self._replacements[file.pattern].unchanged.append(Copy(self._node, file))
                elif may_be_equal and not file.link and (file.is_being_written or not origin):
                    same_size[file] = origin
                elif origin:
                    missing.append(file)
                else:
                    raise Destination.in_the_way(path)
        for file, digest in zip(same_size, digests(self._agent, list(same_size)), strict=True):
            with self._reporting(file):
                if remote.digest(str(self._path(file)), file.size) == digest:
                    self._skipped += 1
                    self._unfinished += [file.name] * file.is_being_written
                elif same_size[file]:
                    missing.append(file)
                else:
                    raise Destination.in_the_way(self._path(file))
        return missing

    def _stream(self, files: list[File]) -> None:
        partials = [self._partial(file) for file in files]
        offsets = [partial.stat().st_size if partial.exists() else 0 for partial in partials]
        total = sum(file.size for file in files) - sum(offsets)
        call = self._agent.begin(remote.stream, list(zip(files, offsets, strict=True)))
        frames, unsteady = iter(call), []
        for file, partial in zip(files, partials, strict=True):
            with partial.open("ab") as sink:
                while not (frame := next(frames)).head:
                    self._bytes += sink.write(frame.body)
                    self._listener(Step(self._node, "pulling", self._bytes, total))
            end = cast(remote.End | remote.Unreadable, frame.head)
            if end["kind"] == "unreadable":
                self.problems.append(unreadable(self._node, end["why"]))
                self._discard(file)
            elif file.is_being_written or end["stamp"] != file.stamp:
                unsteady.append(file._replace(is_being_written=True))
            else:
                self._arrived(file)
        call.result()
        # A log that has only grown is sound as far as it came.
        for file, digest in zip(unsteady, digests(self._agent, unsteady), strict=True):
            partial = self._partial(file)
            if (
                partial.stat().st_size == file.size
                and remote.digest(str(partial), file.size) == digest
            ):
                self._arrived(file)
            else:
                what = f"{file.name} changed while it was being pulled."
                self.problems.append(Problem(self._node, what, replacement.BEING_WRITTEN))
                self._discard(file)

    def _arrived(self, file: File) -> None:
        with self._reporting(file):
            if file.is_being_written and not file.is_open:  # Its save may have just ended.
                file = file._replace(is_being_written=not is_whole(self._partial(file), file.name))
            try:
                is_ready = self._check(file)
            except (NotPulled, OSError):
                self._discard(file)
                raise
            if is_ready:
                self.put_in_place(file)
            else:
                earlier = self._path(file).lstat().st_mtime_ns
                self._replacements[file.pattern].ready.append(Copy(self._node, file, earlier))

    def _check(self, file: File) -> bool:
        """Whether putting it in place would lose nothing. Raises if it must not go there at all."""
        name, partial = self._name(file), self._partial(file)
        if self._destination.look(name):
            return replacement.check(file, self._path(file), partial)
        if file.link or not is_torn(partial, name):
            return True
        if file.is_being_written:
            raise NotPulled(f"{file.name} is being written.", replacement.BEING_WRITTEN)
        name += ".incomplete"  # It may still be of use, but must not pass for the real thing.
        partial.replace(self._destination.partial(name, self._origin(file)))
        self._destination.finish(name, self._origin(file), file)
        fix = f"What there is of it is in {self._destination.root / name}."
        raise NotPulled(f"{file.name} is incomplete or damaged.", fix)

    def _discard(self, file: File) -> None:
        self._partial(file).unlink(missing_ok=True)
        # These two would hold back the others for ever: what a crash left, and a status file.
        is_leftover = not (file.is_being_written or os.path.lexists(self._path(file)))
        is_status = file.is_being_written and not file.is_open and file.size < SMALL
        if not (is_leftover or is_status):
            self._replacements[file.pattern].failed.append(Copy(self._node, file))

    def _name(self, file: File) -> str:
        return self._folder + file.name

    def _path(self, file: File) -> Path:
        return self._destination.root / self._name(file)

    def _partial(self, file: File) -> Path:
        return self._destination.partial(self._name(file), self._origin(file))

    def _origin(self, file: File) -> str:
        """Writes through memory need not change a stamp, so one of an open file proves nothing."""
        return f"{self._node} {file.size} {file.stamp}" + " open" * file.is_open

    @contextmanager
    def _reporting(self, file: File) -> Iterator[None]:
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
