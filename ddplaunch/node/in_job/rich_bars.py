"""Draws rich's progress bars on stderr as tqdm would, since rich draws none into a pipe."""

from __future__ import annotations

import io
import os
import sys
import time
from contextlib import suppress
from typing import Any

INTERVAL = 0.5
WIDTH = 150


class Bar:
    def __init__(self) -> None:
        self._drawn_at = -INTERVAL
        self._done: object = None
        self._width = 0

    def follow(self, progress: Any, renderable: object) -> None:
        console = progress.console
        if console.is_terminal or console.quiet or console.file not in (sys.stdout, sys.stderr):
            return
        if not progress.live.is_started:  # rich itself prints the last state.
            self._draw("")
            return
        # A clock that ticks on in a stuck job is no progress, and must not hide the hang.
        done = [(task.id, task.completed) for task in progress.tasks]
        if done != self._done and time.monotonic() - self._drawn_at >= INTERVAL:
            self._done, self._drawn_at = done, time.monotonic()
            plain = sys.modules["rich.console"].Console(
                file=io.StringIO(), width=WIDTH, color_system=None, force_terminal=False
            )
            plain.print(renderable)
            rows = (" ".join(row.split()) for row in plain.file.getvalue().splitlines())
            self._draw(" | ".join(filter(None, rows)))

    def _draw(self, text: str) -> None:
        if text or self._width:
            os.write(2, f"\r{text:<{self._width}}\r".encode(errors="replace"))
            self._width = len(text)


def patch(module: Any, _: object) -> None:
    usual = module.Progress.get_renderable

    def get_renderable(self: Any) -> Any:
        renderable = usual(self)
        with suppress(Exception):  # The job can do without its bar.
            vars(self).setdefault("_ddplaunch_bar", Bar()).follow(self, renderable)
        return renderable

    module.Progress.get_renderable = get_renderable
