"""The listener that the command line gives to the API: it shows events as they happen."""

from __future__ import annotations

import dataclasses
import getpass
import json
import os
import select
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from zlib import crc32

from ddplaunch.diagnosis.harmless import without_harmless_lines
from ddplaunch.display import messages
from ddplaunch.display.hints import Hints
from ddplaunch.display.lines import Lines
from ddplaunch.display.style import DIM, clean, is_colourful, paint
from ddplaunch.display.terminal import Terminal, plain_unless_colourful
from ddplaunch.errors import Problem
from ddplaunch.events import Event, Output, Running, Step
from ddplaunch.spec.names import fold
from ddplaunch.units import size

BAR_INTERVAL = 10.0  # Without a terminal, a progress bar becomes a line this often.
JUST_ABOVE = 40  # Lines.
LATEST = 16 << 10
_LABEL_COLOURS = ("36", "35", "34", "32", "33")
_PRINTABLE = bytes([9, 10, *range(32, 127)])


class Screen:
    """Any thread may call it. With `as_json`, the job's output is a JSON object a line."""

    def __init__(self, as_json: bool = False, hints: Hints | None = None) -> None:
        self.as_json = as_json
        self.hints = hints or Hints()
        self.shows_steps = True
        self._steps: dict[str, Step] = {}
        self._announced: set[str] = set()
        self._streams: dict[Output, Lines] = {}  # By the event with its data left out.
        self._bars_shown: dict[Output, float] = {}
        self._bars_held_at = -BAR_INTERVAL
        self._warnings: list[Problem] = []
        self._latest = ""  # The end of the job's output.
        self._colourful = is_colourful(sys.stdout)
        self.terminal = Terminal(self._rows)

    def __call__(self, event: Event) -> None:
        if isinstance(event, Step) and not self.shows_steps:
            return
        with self.terminal.lock:
            if isinstance(event, Problem) and self.shows_steps:
                self._warnings.append(event)  # Held until the next event, to be folded by node.
                return
            self.flush()
            if isinstance(event, Output):
                self._output(event)
            elif isinstance(event, Step):
                self._step(event)
            else:
                if isinstance(event, Running):
                    self.end_steps()
                self.say(messages.event(event, self.has_just_shown))

    def say(self, text: str) -> None:
        self.flush()
        self.terminal.err(self.hints.complete(text) + "\n")

    def report(self, text: str, data: object) -> None:
        """A command's result, on stdout."""
        self.end_steps()
        if self.as_json:
            self.terminal.out(json.dumps(data, default=self._as_dict) + "\n")
        elif text:
            self.terminal.out(plain_unless_colourful(text, sys.stdout) + "\n")

    def refuse(self, problems: Sequence[Problem]) -> None:
        self.report("", {"problems": problems})
        self.say(messages.problems(problems))

    def flush(self) -> None:
        with self.terminal.lock:
            if self._warnings:
                self.terminal.err(self.hints.complete(messages.problems(self._warnings)) + "\n")
                self._warnings.clear()

    def end_steps(self) -> None:
        with self.terminal.lock:
            self.shows_steps = False
            self._steps.clear()
            self.flush()

    def hold_bars(self) -> None:
        """For a while, make no line of a bar's passing states."""
        self._bars_held_at = time.monotonic()

    def has_just_shown(self, lines: Sequence[str]) -> bool:
        """Whether these stand right above what `say` prints next."""
        above = self._latest.splitlines()[-JUST_ABOVE:]
        return not self.as_json and os.path.sameopenfile(1, 2) and set(lines) <= set(above)

    def end_streams(self) -> None:
        for stream in list(self._streams):
            self(stream)

    def ask_secret(self, prompt: str) -> str:
        with self.terminal.cleared():
            return getpass.getpass(clean(prompt))

    def ask(self, question: str, withdrawn: Callable[[], bool] = bool) -> str:
        with self.terminal.cleared():
            self.terminal.err(clean(question) + " ")
            while not select.select([sys.stdin], [], [], 0.1)[0]:
                if withdrawn():
                    return ""
            return sys.stdin.readline().strip().lower()

    def confirm(self, question: str) -> bool:
        return self.ask(f"{question} [y/N]") in ("y", "yes")

    def close(self) -> None:
        self.end_steps()
        self.terminal.close()

    def _as_dict(self, value: Any) -> dict[str, Any]:
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if fields.get("fix"):
            fields["fix"] = self.hints.complete(fields["fix"])
        return fields

    def _step(self, step: Step) -> None:
        self._steps[step.node] = step
        if not self.terminal.is_live and step.step not in self._announced:
            self._announced.add(step.step)
            self.say(f"{step.step.capitalize()}...")

    def _output(self, event: Output) -> None:
        stream = dataclasses.replace(event, data=b"")
        lines = self._streams.get(stream) or self._streams.setdefault(stream, Lines())
        self._show(stream, lines.feed(event.data))
        if not event.data:
            del self._streams[stream]
        elif lines.is_bar and not self.terminal.is_live and lines.unfinished:
            now = time.monotonic()
            if now - self._bars_shown.get(stream, self._bars_held_at) >= BAR_INTERVAL:
                self._bars_shown[stream] = now
                self._show(stream, [lines.unfinished[0] + "\n"])

    def _show(self, stream: Output, pieces: Iterable[str]) -> None:
        if self.as_json:
            fields = {k: v for k, v in vars(stream).items() if k != "data"}
            fields["rank"] = int(stream.source) if stream.source.isdigit() else None
            label, ending = json.dumps(fields)[:-1] + ', "line": "', '"}\n'
        else:
            label, ending = self._label(stream), "\n"
        begin = label
        for whole in pieces:
            if not (piece := without_harmless_lines(whole)):
                continue
            self._latest = (self._latest + piece[-LATEST:])[-LATEST:]
            if self.as_json:
                piece = "\n".join(json.dumps(line)[1:-1] for line in piece.split("\n"))
            elif not piece.isascii() or piece.encode().translate(None, _PRINTABLE):
                piece = clean(piece, colours=self._colourful)
                if "\x1b" in piece:  # A colour must not run on into another rank's line.
                    piece = piece.replace("\n", "\x1b[0m\n")
            text = begin + piece.replace("\n", ending + label)
            self.terminal.out(text[: -len(label)] if piece.endswith("\n") else text)
            begin = ""

    def _label(self, stream: Output) -> str:
        text = f"[{stream.node}]" if stream.source == "exec" else f"[{stream.node} {stream.source}]"
        colour = _LABEL_COLOURS[crc32(stream.node.encode()) % len(_LABEL_COLOURS)]
        return paint(text, colour if self._colourful else None) + " "

    def _rows(self) -> list[str]:
        nodes: defaultdict[str, list[str]] = defaultdict(list)
        for step in self._steps.values():
            nodes[_progress(step)].append(step.node)
        rows = [f"{clean(fold(names))} {paint(text, DIM)}" for text, names in nodes.items()]
        by_rank = sorted(self._streams, key=lambda stream: (len(stream.source), stream.source))
        for stream in () if self.as_json else by_rank:
            rows += [self._label(stream) + clean(row) for row in self._streams[stream].unfinished]
        return rows


def _progress(step: Step) -> str:
    if not step.total:
        return step.step + "…"
    filled = min(20 * step.done // step.total, 20)
    return (
        f"{step.step} {'━' * filled}{'╌' * (20 - filled)} {size(step.done)} of {size(step.total)}"
    )
