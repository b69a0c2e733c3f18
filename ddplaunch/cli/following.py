"""Showing a run to its end, and what Ctrl-C means meanwhile."""

from __future__ import annotations

import os
import signal
import threading
import time
from contextlib import closing, suppress

from ddplaunch.cli.debugging import Keyboard
from ddplaunch.cli.options import Invocation
from ddplaunch.display import messages
from ddplaunch.display.screen import Screen
from ddplaunch.errors import ClusterError, Error
from ddplaunch.events import Breakpoint, Output, Running, Waiting
from ddplaunch.run.handle import Run

ASK_AFTER = 600.0  # From then on, a Ctrl-C by mistake would cost much work.
INTERRUPTED = 130


def follow_launch(call: Invocation, run: Run, detach: bool) -> int:
    """Follow a run that this command has started."""
    screen = call.screen
    screen.hints.run = run.id
    keyboard = Keyboard(screen, run)
    interrupts = _Interrupts(call, run, keyboard)
    signal.signal(signal.SIGINT, interrupts)
    with run, closing(run.events()) as events:
        screen.say(f"Run {run.id}{_where_recorded(run)}")
        for event in events:
            if not (detach and isinstance(event, Output)):  # stdout is for the id.
                screen(event)
            screen.flush()
            if isinstance(event, Breakpoint):
                if call.interactive and screen.terminal.is_live and not screen.as_json:
                    keyboard.offer(event.rank)
                else:
                    screen.say(debug_hint(event))
            if detach and isinstance(event, Running | Waiting) and not interrupts.stopping:
                screen.say("Follow it with `ddplaunch logs -f`; stop it with `ddplaunch down`.")
                state = "running"
                if isinstance(event, Waiting):
                    state = "queued" if event.is_queued else "starting"
                screen.report(run.id, {"id": run.id, "state": state})
                return 0
        code = show_verdict(screen, run)
    return INTERRUPTED if interrupts.stopping else code


def debug_hint(event: Breakpoint) -> str:
    return f"Take its keyboard with `ddplaunch debug --rank {event.rank}`."


def _where_recorded(run: Run) -> str:
    with suppress(OSError):  # The working directory may be gone.
        if (run.record.path / "run.json").exists():
            return f", recorded in {os.path.relpath(run.record.path)}"
    return ""


def show_verdict(screen: Screen, run: Run) -> int:
    screen.end_steps()
    screen.end_streams()
    verdict = run.verdict or run.wait()
    screen.report("", verdict)
    screen.say(messages.verdict(verdict, screen.has_just_shown))
    return verdict.exit_code or ClusterError.exit_code * run.lacks_results


class _Interrupts:
    """Works on threads of its own, since the main one may be stuck on a stalled terminal."""

    def __init__(self, call: Invocation, run: Run, keyboard: Keyboard) -> None:
        self._keyboard = keyboard
        self.stopping = False
        self._call = call
        self._run = run
        self._began = time.monotonic()
        self._asking = False

    def __call__(self, *_: object) -> None:
        old = self._call.interactive and time.monotonic() - self._began > ASK_AFTER
        if self._keyboard.is_in_use and not self._keyboard.is_leaving:
            self._keyboard.is_leaving = True
        elif old and not self.stopping and not self._asking:
            self._asking = True
            threading.Thread(target=self._ask, daemon=True).start()
        else:
            self._stop()

    def _ask(self) -> None:
        screen = self._call.screen
        answer = screen.ask(
            "\n[s]top the job, [d]etach from it, or [c]ontinue?", lambda: self.stopping
        )
        self._asking = False
        if answer.startswith("d") and not self.stopping:
            screen.say("The job goes on. Return with `ddplaunch logs -f`.")
            self._leave()
        elif answer.startswith("s") and not self.stopping:
            self._stop()

    def _stop(self) -> None:
        kill, self.stopping = self.stopping, True
        words = "Killing the job." if kill else "Stopping the job. Ctrl-C again kills it."
        threading.Thread(target=self._stop_or_give_up, args=(kill,), daemon=True).start()
        threading.Thread(target=self._call.screen.say, args=(words,), daemon=True).start()

    def _stop_or_give_up(self, kill: bool) -> None:
        try:
            self._run.stop(kill)
        except Error as error:
            if not self._run.verdict:  # With one, following ends by itself and says the rest.
                self._call.screen.refuse(error.problems)
                self._leave()

    def _leave(self) -> None:
        self._call.screen.close()
        os._exit(INTERRUPTED)
