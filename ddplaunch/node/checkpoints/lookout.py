"""The head's view of the members' files. Each member speaks up only when it has news."""

from __future__ import annotations

import threading
from typing import Collection

from .folder import Look
from .peers import Peers, Silent, Trouble, in_background

RETRY = 1.0


class Lookout:
    """It needs `peers` to itself, since its calls last until something changes."""

    def __init__(self, peers: Peers, members: Collection[int], news: threading.Event) -> None:
        self._peers = peers
        self._news = news
        self._looks: dict[int, Look | Trouble | None] = dict.fromkeys(members)
        self._closed = threading.Event()

    def start(self) -> None:
        for node in self._looks:
            in_background(self._follow, node)

    def looks(self) -> dict[int, Look]:
        """Of the members that are heard and have started ranks. Raises any one's Trouble."""
        found = {}
        for node, look in self._looks.items():
            if isinstance(look, Trouble):
                raise Trouble(*look.args)
            if look:
                found[node] = look
        return found

    def see(self, reachable: Collection[int]) -> None:
        self._peers.allow_only(reachable)

    def close(self) -> None:
        self._closed.set()
        self._peers.allow_only(())

    def _follow(self, node: int) -> None:
        look = None
        while not self._closed.is_set():
            try:
                self._looks[node] = look = self._peers.call(node, "next_look", look)
                self._news.set()
            except Trouble as trouble:
                self._looks[node], look = None if isinstance(trouble, Silent) else trouble, None
                self._news.set()
                self._closed.wait(RETRY)
        self._peers.hang_up(node)
