"""One pass over a log, which keeps only what a diagnosis needs."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from ddplaunch.diagnosis import clues
from ddplaunch.diagnosis.clues import Clue

BLOCK = 1 << 16
# After this many hits, a clue is sought only at the log's end, so that a flood is read quickly.
ENOUGH = 1000
FLOOD = 20 * ENOUGH  # After so many clues in all, one sighting of each is enough.
LONGEST_SIGN = 512
LONGEST_TRACEBACK = 300
LINE_SHOWN = 500
LEAD_SHOWN = 400  # How much of a long line is shown before the end of its clue.
LINES_SHOWN = 15
FRAME_LINES = 4  # A frame, its code, the carets under that, and a torn line.

_LINE_END = re.compile(rb"[\r\n]|\Z")
_TRACEBACK_END = re.compile(r"(?:[\w<>]+\.)*_?[A-Z]\w*[a-z](?:: |:?$)")


@dataclass(frozen=True)
class Sighting:
    line: str
    line_number: int


@dataclass
class _Traceback:
    """A traceback that is being read. Its lines share a prefix that is `column` wide."""

    column: int
    ignored: bool
    chained: bool
    lines: int = 0


class Scan:
    """What a log holds: the first sighting of each known clue, and how the job ended."""

    def __init__(self, stream: BinaryIO) -> None:
        self.sightings: dict[Clue, Sighting] = {}
        self.counts: Counter[str] = Counter()
        self.own_exception: Sighting | None = None
        self.death_followed = False  # A process died after `own_exception`, so that was fatal.
        self.last_error = ""  # The last line to show a failure, other than an echo or evidence.
        self.failed = False

        self._hits: Counter[Clue] = Counter()
        self._counted_at: dict[str, int] = {}
        self._line_number = 1
        self._died = False
        self._last_was_ignored = False  # As in "Exception ignored in".
        self._traceback: _Traceback | None = None
        self._before_traceback: list[Clue] = []
        self._recent = b""
        self._best_ending = b""

        ending: deque[bytes] = deque()
        sought = clues.SOUGHT
        for block in _blocks(stream):
            ending.append(block)
            if len(ending) > 2:
                self._read(ending.popleft(), sought)
                sought -= self._too_frequent()
        self._read(b"".join(ending), clues.SOUGHT)
        self.failed |= self._traceback is not None and not self._traceback.ignored
        end = self._recent.rstrip().split(b"\n")[-FRAME_LINES:]
        *before, self.last_clues = (clues.clues_in(clues.readable(line)) for line in end)
        if not self._traceback and not self._last_was_ignored:
            self.failed |= any(clues.FRAME in found for found in (*before, self.last_clues))

    @property
    def last_lines(self) -> tuple[str, ...]:
        """The lines up to the script's own exception, else the first death, else the end."""
        lines = filter(None, map(clues.readable, (self._best_ending or self._recent).splitlines()))
        return tuple(line[:LINE_SHOWN] for line in deque(lines, LINES_SHOWN))

    def _too_frequent(self) -> set[Clue]:
        common = {clue for clue, hits in self._hits.items() if hits >= ENOUGH}
        return common.union(self.sightings) if self._hits.total() >= FLOOD else common

    def _read(self, block: bytes, sought: frozenset[Clue]) -> None:
        search = clues.finder(sought).search
        counted = position = 0
        while position < len(block):
            start = clue_start = clue_end = position
            if not self._traceback:
                if not (match := search(block, position)):
                    break
                clue_start, clue_end = match.span()
                start = max(position, _after_last_line_end(block, position, clue_start))
            end = next(_LINE_END.finditer(block, clue_start)).start()
            self._line_number += block.count(b"\n", counted, start)
            counted, position = start, end + 1
            shown = block[max(start, min(clue_end, end) - LEAD_SHOWN) : end][: 4 * LINE_SHOWN]
            if self._read_line(clues.readable(block[start:end]), shown):
                self._best_ending = self._ending_with(block[:end])
        self._line_number += block.count(b"\n", counted)
        self._recent = self._ending_with(block)

    def _ending_with(self, text: bytes) -> bytes:
        return (self._recent + text[-BLOCK // 4 :])[-BLOCK // 4 :]

    def _read_line(self, line: str, shown: bytes) -> bool:
        """Take in one line, and say whether it is the best end for `last_lines` so far."""
        found = clues.clues_in(line)
        hits = 1 + len(line) // LINE_SHOWN if len(line) < BLOCK else ENOUGH // 2
        self._hits.update(dict.fromkeys(found, hits))
        ended = self._follow_traceback(line, found)
        if ended:
            self._last_was_ignored = ended.ignored
        if not (found or ended) or (ended and ended.ignored):
            return False
        raised = ended is not None or clues.EXCEPTION in found
        survived = clues.SURVIVED in found and not raised
        sighting = Sighting(clues.readable(shown).strip()[:LINE_SHOWN], self._line_number)

        best = None
        for clue in found:
            if clue.failure and (clue.in_healthy_logs or not (best or survived)):
                self.sightings.setdefault(clue, sighting)
                self._count(clue.failure.id)
                best = best if clue.in_healthy_logs else clue.failure

        if best and not best.echo and ended and ended.chained:
            self.own_exception = None  # It was caught, and a known failure raised in its place.
        own = raised and not best and clues.RELAY not in found
        if own or (best and not best.echo and clues.EVIDENCE not in found):
            self.last_error = sighting.line
        death = clues.DEATH in found and not survived
        self.failed |= raised or death
        if own and not (self._died and self.own_exception):
            self.own_exception, self.death_followed = sighting, False
            return True
        self._died |= death
        self.death_followed |= death
        return death and not self._best_ending

    def _count(self, failure: str) -> None:
        """A line counts once, even a long one that is read in pieces."""
        self.counts[failure] += self._counted_at.get(failure) != self._line_number
        self._counted_at[failure] = self._line_number

    def _follow_traceback(self, line: str, found: list[Clue]) -> _Traceback | None:
        """The traceback that this line ends, if it does."""
        if clues.TRACEBACK in found:
            before, self._before_traceback = self._before_traceback, []
            self._traceback = _Traceback(
                column=line.rindex("Traceback ("),
                ignored=clues.IGNORED in before,
                chained=clues.CHAINED in before,
            )
        elif clues.IGNORED in found or clues.CHAINED in found:
            self._before_traceback = found
        elif traceback := self._traceback:
            traceback.lines += 1
            if clues.EXCEPTION in found or _TRACEBACK_END.match(line, traceback.column):
                self._traceback = None
                return traceback
            if traceback.lines > LONGEST_TRACEBACK:
                self._traceback = None
                self.failed |= not traceback.ignored
        return None


def _blocks(stream: BinaryIO) -> Iterator[bytes]:
    """Whole lines, about a BLOCK at a time. A longer line comes in pieces that overlap."""
    rest = b""
    while data := stream.read(BLOCK):
        text = rest + data
        if cut := _after_last_line_end(text, len(rest), len(text)):
            yield text[:cut]
            rest = text[cut:]
        elif len(text) > BLOCK:
            yield text
            rest = text[-LONGEST_SIGN:]
        else:
            rest = text
    yield rest


def _after_last_line_end(text: bytes, start: int, end: int) -> int:
    newline = text.rfind(b"\n", start, end)
    return max(newline, text.rfind(b"\r", max(start, newline), end)) + 1
