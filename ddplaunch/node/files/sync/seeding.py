"""One node, the seed, passes the archive on to its followers as it arrives from the launcher."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Iterator

from ...rpc.session import Session
from .install import Receipt, from_launcher, install
from .survey import workdirs

if TYPE_CHECKING:
    from ..transfer import Connection, Listener, Offer

STALLED_FOLLOWER = 10.0

_listeners: dict[Session, Listener] = {}  # On the seed.
_seeds: dict[Session, Connection] = {}  # On a follower.


def listen(session: Session, credentials: str) -> Offer | None:
    """None if this node cannot be a seed, as when its Python lacks `ssl`."""
    try:
        from .. import transfer

        _listeners[session] = workdirs[session].held.enter_context(transfer.Listener(credentials))
    except (ImportError, OSError):
        return None
    return _listeners[session].offer


def dial(session: Session, credentials: str, offer: Offer) -> bool:
    try:
        from .. import transfer

        _seeds[session] = workdirs[session].held.enter_context(transfer.dial(credentials, offer))
    except (ImportError, OSError):
        return False
    return True


def seed(session: Session, count: int) -> Receipt | None:
    """Serve the `count` followers that have dialled. The launcher serves any that drop out."""
    followers = []
    with _listeners.pop(session) as listener, suppress(TimeoutError):
        for _ in range(count):
            followers.append(workdirs[session].held.enter_context(listener.accept(1)))
            followers[-1].set_timeout(STALLED_FOLLOWER)

    def pass_on(chunk: bytes) -> bytes:
        for follower in list(followers):
            try:
                follower.send(chunk)
            except OSError:
                followers.remove(follower)
                follower.close()
        return chunk

    def chunks() -> Iterator[bytes]:
        yield from map(pass_on, from_launcher(session))
        pass_on(b"")

    return install(session, chunks())


def follow(session: Session) -> Receipt | None:
    def chunks() -> Iterator[bytes]:
        with suppress(OSError), _seeds.pop(session) as connection:
            yield from connection.receive_stream()

    return install(session, chunks())
