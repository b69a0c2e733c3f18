"""One node, the seed, passes the parcel on to others as it arrives from the launcher.

The launcher gives them a fresh key over SSH. The seed answers only those who show that they have
it, and every chunk is encrypted and then signed. The standard library has no cipher, so the key
stream is SHAKE-256 of the key and the chunk's number.
"""

from __future__ import annotations

import hashlib
import hmac
import queue
import socket
import threading
from contextlib import suppress
from typing import Iterator, TypedDict

from ...facts.interfaces import addresses
from ...rpc.session import Session
from ...system.sockets import listen_everywhere
from ..signatures import BLOCK
from .install import Receipt, from_launcher, install
from .survey import workdirs

DIAL_TIMEOUT = 1.0
STALLED_FOLLOWER = 10.0
STALLED_SEED = 60.0  # It waits for the launcher's uplink, and for other followers.
_TAG = 32


class Offer(TypedDict):
    addresses: list[str]
    port: int


_followers: dict[str, list[socket.socket]] = {}  # On the seed, by key.
_seeds: dict[str, socket.socket] = {}  # On a follower, by key.


def listen(session: Session, key: str) -> Offer:
    door = listen_everywhere()
    workdirs[session].held.callback(_hang_up, door)
    followers = _followers[key] = []

    def greet(caller: socket.socket) -> None:
        with suppress(OSError):
            caller.settimeout(STALLED_FOLLOWER)
            if hmac.compare_digest(_read(caller, _TAG), _tag(key, b"follower")):
                followers.append(caller)
                caller.sendall(_tag(key, b"seed"))
                return
        caller.close()

    def admit() -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=greet, args=(door.accept()[0],), daemon=True).start()

    threading.Thread(target=admit, daemon=True).start()
    own = [a["ip"] for a in addresses() if not (a["loopback"] or a["ip"].startswith("fe80:"))]
    return {"addresses": own, "port": door.getsockname()[1]}


def dial(session: Session, key: str, offer: Offer) -> bool:
    """Try all of the seed's addresses at once, and keep the first that leads to it."""
    answers: queue.SimpleQueue[socket.socket | None] = queue.SimpleQueue()

    def attempt(address: str) -> None:
        line = None
        with suppress(OSError):
            line = socket.create_connection((address, offer["port"]), DIAL_TIMEOUT)
            line.sendall(_tag(key, b"follower"))
            line.settimeout(3 * DIAL_TIMEOUT)
            proved = hmac.compare_digest(_read(line, _TAG), _tag(key, b"seed"))
            if proved and _seeds.setdefault(key, line) is line:
                workdirs[session].held.callback(line.close)
                answers.put(line)
                return
        if line:
            line.close()
        answers.put(None)

    for address in offer["addresses"]:
        threading.Thread(target=attempt, args=(address,), daemon=True).start()
    with suppress(queue.Empty):
        return any(answers.get(timeout=4 * DIAL_TIMEOUT) for _ in offer["addresses"])
    return False


def seed(session: Session, key: str) -> Receipt | None:
    followers = list(_followers.pop(key))

    def passing_on() -> Iterator[bytes]:
        for number, chunk in enumerate(from_launcher(session)):
            sealed = seal(key, number, chunk)
            for follower in list(followers):
                try:
                    follower.sendall(len(sealed).to_bytes(4, "big") + sealed)
                except OSError:  # The launcher will serve it.
                    followers.remove(follower)
                    follower.close()
            yield chunk
        for follower in followers:
            follower.close()

    return install(session, passing_on())


def follow(session: Session, key: str) -> Receipt | None:
    def chunks() -> Iterator[bytes]:
        number = 0
        with suppress(OSError), _seeds[key] as line:
            line.settimeout(STALLED_SEED)
            while (size := int.from_bytes(_read(line, 4), "big")) <= 4 * BLOCK:
                if not (chunk := unseal(key, number, _read(line, size))):
                    return
                yield chunk
                number += 1

    return install(session, chunks())


def seal(key: str, number: int, chunk: bytes) -> bytes:
    hidden = _mask(key, number, chunk)
    return _tag(key, b"%d " % number + hidden) + hidden


def unseal(key: str, number: int, sealed: bytes) -> bytes | None:
    tag, hidden = sealed[:_TAG], sealed[_TAG:]
    genuine = hmac.compare_digest(tag, _tag(key, b"%d " % number + hidden))
    return _mask(key, number, hidden) if genuine else None


def _mask(key: str, number: int, data: bytes) -> bytes:
    stream = hashlib.shake_256(_tag(key, b"mask %d" % number)).digest(len(data))
    masked = int.from_bytes(data, "little") ^ int.from_bytes(stream, "little")
    return masked.to_bytes(len(data), "little")


def _tag(key: str, message: bytes) -> bytes:
    return hmac.digest(key.encode(), message, "sha256")


def _read(line: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := line.recv(size - len(data))):
            raise ConnectionError
        data += more
    return data


def _hang_up(door: socket.socket) -> None:
    door.shutdown(socket.SHUT_RDWR)  # Closing alone would not wake the thread in `accept`.
    door.close()
