"""Copies bytes between nodes, over TLS.

Both ends hold the same `credentials`: a key and its certificate, which the launcher made and handed
out over SSH. Each end accepts only that certificate. Every failure is an OSError.

    with Listener(credentials) as listener:        # Get `listener.offer` to the other node.
        with listener.accept(10) as connection:
            connection.send_stream(blocks)

    with dial(credentials, offer) as connection:
        file.writelines(connection.receive_stream())

Importing this module raises ImportError where Python was built without `ssl`.
"""

from __future__ import annotations

import os
import queue
import socket
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Iterable, Iterator, TypedDict

from ..facts.interfaces import addresses
from ..system.sockets import listen_everywhere

CONNECT_TIMEOUT = 1.0
HANDSHAKE_TIMEOUT = 5.0
STALL_TIMEOUT = 60.0
_CHOSEN, _ACCEPTED = b"chosen", b"accepted"


class Offer(TypedDict):
    """Where a listener is. It holds no secret."""

    addresses: list[str]
    port: int
    id: str  # An address such as Docker's may lead to another listener with the same credentials.


class Connection:
    """Carries messages, each of which is held in memory. Use it from one thread at a time."""

    def __init__(self, secured: ssl.SSLSocket) -> None:
        secured.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = secured
        self._reader = secured.makefile("rb")

    def send(self, message: bytes) -> None:
        self._socket.sendall(len(message).to_bytes(4, "big") + message)

    def receive(self) -> bytes:
        return self._read(int.from_bytes(self._read(4), "big"))

    def send_stream(self, blocks: Iterable[bytes]) -> None:
        """An empty message ends a stream, so that one that was cut short never looks complete."""
        for block in filter(None, blocks):
            self.send(block)
        self.send(b"")

    def receive_stream(self) -> Iterator[bytes]:
        return iter(self.receive, b"")

    def set_timeout(self, seconds: float) -> None:
        """How long the other end may stall."""
        self._socket.settimeout(seconds)

    def interrupt(self) -> None:
        """Make another thread's `send` or `receive` fail."""
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # Below TLS, which is in use.

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self, size: int) -> bytes:
        if len(data := self._reader.read(size)) < size:
            raise ConnectionError("The other node closed the connection")
        return data


class Listener:
    """Listens on every address. Each caller gets a thread, so a silent one delays no other."""

    def __init__(
        self, credentials: str, listening: socket.socket | None = None, id: str = ""
    ) -> None:
        self._context = _context(ssl.PROTOCOL_TLS_SERVER, credentials)
        self._socket = listening or listen_everywhere()
        self._ready: queue.SimpleQueue[Connection] = queue.SimpleQueue()
        own = [a["ip"] for a in addresses() if not (a["loopback"] or a["ip"].startswith("fe80:"))]
        self.offer = Offer(
            addresses=own, port=self._socket.getsockname()[1], id=id or os.urandom(8).hex()
        )
        threading.Thread(target=self._listen, daemon=True).start()

    def accept(self, timeout: float) -> Connection:
        """The next caller that has shown the credentials."""
        try:
            return self._ready.get(timeout=timeout)
        except queue.Empty:
            raise TimeoutError("No node connected") from None

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # Closing alone would not wake `_listen`.
        self._socket.close()
        with suppress(TimeoutError):
            while True:
                self.accept(0).close()

    def __enter__(self) -> Listener:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _listen(self) -> None:
        while self._socket.fileno() != -1:
            try:
                caller, _ = self._socket.accept()
            except OSError:  # Closed, or out of descriptors for the moment.
                time.sleep(0.05)
            else:
                threading.Thread(target=self._admit, args=(caller,), daemon=True).start()

    def _admit(self, caller: socket.socket) -> None:
        with suppress(OSError), _handshake(self._context, caller) as connection:
            connection.send(self.offer["id"].encode())
            connection.receive()  # A caller that has reached us by another address hangs up here.
            connection.send(_ACCEPTED)
            connection.set_timeout(STALL_TIMEOUT)
            self._ready.put(connection)


def dial(credentials: str, offer: Offer, timeout: float = CONNECT_TIMEOUT) -> Connection:
    """Try all of the listener's addresses at once, and keep the first that leads to it."""
    context = _context(ssl.PROTOCOL_TLS_CLIENT, credentials)
    results: queue.SimpleQueue[Connection | OSError] = queue.SimpleQueue()
    first = threading.Lock()

    def attempt(address: str) -> None:
        try:
            plain = socket.create_connection((address, offer["port"]), timeout)
            with _handshake(context, plain) as connection:
                if connection.receive() != offer["id"].encode() or not first.acquire(False):
                    raise ConnectionError(f"{address} does not lead to the node")
                connection.send(_CHOSEN)
                connection.receive()
                connection.set_timeout(STALL_TIMEOUT)
                results.put(connection)
        except (OSError, UnicodeError) as error:  # The latter for a malformed host name.
            results.put(ConnectionError(error))

    for address in offer["addresses"]:
        threading.Thread(target=attempt, args=(address,), daemon=True).start()
    result: Connection | OSError = ConnectionError("The node did not answer")
    with suppress(queue.Empty):
        for _ in offer["addresses"]:
            if isinstance(result := results.get(timeout=timeout + HANDSHAKE_TIMEOUT), Connection):
                return result
    assert isinstance(result, OSError)
    raise result


@contextmanager
def _handshake(context: ssl.SSLContext, plain: socket.socket) -> Iterator[Connection]:
    """The connection is closed if the block fails, and otherwise stays open."""
    with plain:
        plain.settimeout(HANDSHAKE_TIMEOUT)
        is_server = context.protocol == ssl.PROTOCOL_TLS_SERVER
        connection = Connection(context.wrap_socket(plain, server_side=is_server))
    try:
        yield connection
    except BaseException:
        connection.close()
        raise


@lru_cache(maxsize=2)  # It costs more than a handshake.
def _context(protocol: ssl._SSLMethod, credentials: str) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=credentials[credentials.index("-----BEGIN CERT") :])
    with _as_path(credentials) as certificate, _as_path(credentials) as key:
        context.load_cert_chain(certificate, key)
    return context


@contextmanager
def _as_path(text: str) -> Iterator[str]:
    """`ssl` loads a key only from a path. That of a pipe keeps it off the disk."""
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "w") as pipe:
            pipe.write(text)
        yield f"/dev/fd/{reading}"
