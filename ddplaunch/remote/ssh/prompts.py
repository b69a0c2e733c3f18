"""Questions for the user, one at a time, and the passwords that they gave."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection

from ddplaunch.remote.ssh.waiting import Clock

TRIES = 3


class Prompts:
    def __init__(self, ask: Callable[[str], str] | None) -> None:
        self._ask = ask
        self.clock = Clock()

    def ask(self, question: str) -> str:
        """The answer, or "" if there is nobody to give one."""
        with self.clock.stopped():
            ask, self._ask = self._ask, None  # It stays so if the user interrupts.
            answer = ask(question) if ask else ""
            self._ask = ask
        return answer


class Passwords:
    """One password for many hosts. A host that refuses all the known ones gets its own prompt."""

    def __init__(self, prompts: Prompts) -> None:
        self._prompts = prompts
        self._lock = threading.Lock()
        self._typed: list[str] = []
        self._accepted: dict[str, str] = {}
        self._tries = TRIES

    def next(self, account: str, refused: Collection[object]) -> str:
        """The next password to try, or "" when the user has no more."""
        with self._lock:
            for known in (self._accepted.get(account), *reversed(self._typed)):
                if known and known not in refused:
                    return known
            prompt = f"{'That was refused. ' if refused else ''}Password for {account}"
            password = self._prompts.ask(prompt) if self._tries else ""
            self._tries = self._tries - 1 if password else 0
            self._typed += [password] if password else []
            return password

    def accepted(self, account: str, password: str) -> None:
        if password not in self._accepted.copy().values():
            self._tries = TRIES
        self._accepted[account] = password
