"""Finding out which paths between nodes work, by trying them.

A listener sends each caller a token in one small packet, and then some packets of the largest size.
The token proves which node answered. A caller sends nothing, so it can test an sshd by its banner
in the same way, and gives nothing away if another machine answers.
"""

from __future__ import annotations

import errno
import os
import select
import socket
import threading
import time
from contextlib import suppress
from typing import Sequence, Tuple, TypedDict

from ..rpc.session import Refusal, Session
from ..shell.environment import job_environment
from ..system import machine
from ..system.sockets import listen_everywhere
from . import nccl
from .interfaces import Address, addresses

PADDING = 20_000  # Fills two jumbo frames.
SSH_BANNER = "SSH-"
# Once one of a peer's addresses has answered, the others get only so many more seconds.
_WAIT_FOR_BETTER = 0.15
_WAIT_FOR_WORSE = 0.02
_DNS_TIMEOUT = 1.0
# ddplaunch reads these, and sets some for the job unless `env` or `pass_env` does.
_SET_FOR_JOB = (*nccl.NAMES, "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")

OK = "ok"
SMALL_ONLY = "small"  # The token came, and the large packets did not.
REFUSED = "refused"
NO_ANSWER = "silent"
NO_ROUTE = "no route"
WRONG_HOST = "stranger"
UNKNOWN_NAME = "unknown name"

Target = Tuple[str, int, str]  # A host, a port, and the token or banner that should answer.


class NetworkFacts(TypedDict):
    namespace: str
    addresses: list[Address]
    interfaces: list[str]  # Also those that are down or have no address.
    ssh_port: int | None  # Where sshd listens, which behind NAT is not where the launcher dialled.
    port: int
    token: str
    port_error: str | None  # Why the rendezvous port cannot be had: "EADDRINUSE" or "EACCES".
    user_variables: dict[str, str]  # Of `_SET_FOR_JOB`. They may be secrets: never show them.
    presets: dict[str, nccl.Preset]


class _Listener(threading.Thread):
    def __init__(self, port: int, token: str) -> None:
        super().__init__(daemon=True)
        self._server = listen_everywhere(port)
        self.port: int = self._server.getsockname()[1]
        self.token = token
        self._closing = False
        self.start()

    def run(self) -> None:
        while not self._closing:
            with suppress(OSError), self._server.accept()[0] as caller:
                caller.setblocking(False)
                caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                caller.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * PADDING)
                caller.send(self.token.encode())
                caller.send(bytes(PADDING))

    def close(self) -> None:
        self._closing = True
        with suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)  # Wakes `accept`.
        self.join(1)
        self._server.close()


_listeners: list[_Listener] = []


def listen(session: Session, rendezvous_port: int | None) -> NetworkFacts:
    """Answer on a random port, and on the rendezvous port, until `finish`."""
    listener = _Listener(0, os.urandom(16).hex())
    _listeners.append(listener)
    variables = None
    with suppress(Refusal):  # A check reports it.
        variables = job_environment(session).variables
    ssh_port = os.environ.get("SSH_CONNECTION", "").rpartition(" ")[2]
    return {
        "namespace": machine.identity("net"),
        "addresses": addresses(),
        "interfaces": [name for _, name in socket.if_nameindex()],
        "ssh_port": int(ssh_port) if ssh_port.isdigit() else None,
        "port": listener.port,
        "token": listener.token,
        "port_error": also_listen(session, rendezvous_port) if rendezvous_port else None,
        "user_variables": _user_variables(session, variables),
        "presets": nccl.presets(session, variables or dict(os.environ)),
    }


def _user_variables(session: Session, variables: dict[str, str] | None) -> dict[str, str]:
    written = {**session.settings["secrets"], **session.settings["env"]}
    given = {name: written[name] for name in _SET_FOR_JOB if name in written}
    if variables is None:
        return {name: "" if "$" in text else text for name, text in given.items()}
    return {name: variables[name] for name in given}


def also_listen(session: Session, port: int) -> str | None:
    try:
        _listeners.append(_Listener(port, _listeners[0].token))
    except OSError as error:
        return errno.errorcode[error.errno or 0]
    return None


def finish(session: Session) -> float:
    """Stops listening. Returns the node's time, since a call this quick measures it best."""
    while _listeners:
        _listeners.pop().close()
    return time.time()


class _Attempt:
    """One connection. `outcome` is its result if nothing more arrives."""

    def __init__(self, ip: str | None, port: int, greeting: str) -> None:
        self.outcome = NO_ANSWER
        self.socket: socket.socket | None = None
        self._greeting = greeting.encode()
        # One large packet proves that the path carries them. On a lossy one the rest come late.
        self._size = len(greeting) + (greeting != SSH_BANNER)
        self._received = b""
        if not ip:
            self.end(UNKNOWN_NAME)
            return
        try:
            self.socket = socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET)
            self.socket.setblocking(False)
            with suppress(BlockingIOError):
                self.socket.connect((ip, port))
        except OSError as error:
            self._fail(error)

    def receive(self) -> None:
        assert self.socket
        try:
            data = self.socket.recv(1 << 16)
        except OSError as error:
            self._fail(error)
            return
        self._received += data
        if not data or not self._greeting.startswith(self._received[: len(self._greeting)]):
            self.end(WRONG_HOST)
        elif len(self._received) >= self._size:
            self.end(OK)
        else:
            self.outcome = SMALL_ONLY

    def is_accepted(self) -> bool:
        """Whether the peer's kernel has accepted it, so that an answer is likely to follow."""
        with suppress(OSError):
            return bool(self.socket and self.socket.getpeername())
        return False

    def end(self, outcome: str) -> None:
        self.outcome = outcome
        if self.socket:
            self.socket.close()
            self.socket = None

    def _fail(self, error: OSError) -> None:
        self.end(REFUSED if isinstance(error, ConnectionError) else NO_ROUTE)


def dial(
    session: Session, peers: Sequence[Sequence[Target]], timeout: float, stop_early: bool
) -> list[list[str]]:
    """Try every address of every peer at once. Each peer's addresses come best first.

    With `stop_early`, a peer's other addresses are given up soon after one has answered.
    """
    ips = _resolve({host for options in peers for host, _, _ in options})
    attempts = [
        [_Attempt(ips.get(host), port, greeting) for host, port, greeting in options]
        for options in peers
    ]
    start = answered = time.monotonic()
    everything = [attempt for options in attempts for attempt in options]
    while True:
        wait = max((_worth_waiting(options) for options in attempts), default=0)
        deadline = min(start + timeout, answered + wait if stop_early else float("inf"))
        waiting = {attempt.socket.fileno(): attempt for attempt in everything if attempt.socket}
        poll = select.poll()
        for descriptor in waiting:
            poll.register(descriptor, select.POLLIN)
        ready = poll.poll(max(deadline - time.monotonic(), 0) * 1000) if waiting else []
        if not ready:
            break
        for descriptor, _ in ready:
            waiting[descriptor].receive()
        answered = time.monotonic()
    for attempt in everything:
        attempt.end(attempt.outcome)
    return [[attempt.outcome for attempt in options] for options in attempts]


def _worth_waiting(options: list[_Attempt]) -> float:
    """How long after the last answer this peer is worth waiting for."""
    outcomes = [attempt.outcome for attempt in options]
    if OK not in outcomes:
        return float("inf") if any(attempt.socket for attempt in options) else 0
    better = [attempt for attempt in options[: outcomes.index(OK)] if attempt.socket]
    if any(attempt.is_accepted() for attempt in better):
        return 4 * _WAIT_FOR_BETTER
    return _WAIT_FOR_BETTER if better else _WAIT_FOR_WORSE


def is_loopback(ip: str) -> bool:
    return ip == "::1" or ip.startswith("127.")


def _resolve(hosts: set[str]) -> dict[str, str]:
    """In threads, as the resolver has no timeout. A name for loopback counts as unknown."""
    ips = {host: host for host in hosts if ":" in host or host.replace(".", "").isdigit()}

    def look_up(name: str) -> None:
        with suppress(OSError, UnicodeError):
            ip = str(socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)[0][4][0])
            if not is_loopback(ip):
                ips[name] = ip

    deadline = time.monotonic() + _DNS_TIMEOUT
    threads = [threading.Thread(target=look_up, args=[n], daemon=True) for n in hosts - set(ips)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    return dict(ips)
