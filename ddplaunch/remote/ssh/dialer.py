"""From a node to a logged-in connection, by whatever way `ssh` would take."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace

import fabric
import paramiko
from paramiko.ssh_exception import IncompatiblePeer

from ddplaunch.errors import ClusterError, Problem
from ddplaunch.remote.failure import Dropped, Failure, last_line
from ddplaunch.remote.ssh.config import Config, Settings, Target
from ddplaunch.remote.ssh.connection import SshConnection
from ddplaunch.remote.ssh.credentials import Credentials
from ddplaunch.remote.ssh.keys import Keyring
from ddplaunch.remote.ssh.known_hosts import KnownHost, key_line
from ddplaunch.remote.ssh.prompts import Passwords, Prompts
from ddplaunch.remote.ssh.session import Session
from ddplaunch.remote.ssh.waiting import Deadline, within
from ddplaunch.remote.ssh.wire import CHECK_ADDRESS, Proxy, Wire, dial
from ddplaunch.remote.transport import Connection, Login
from ddplaunch.spec.resolved import Node

CONNECT_SECONDS = 12.0
REDIALS = 7
QUIET_SECONDS = 2.0


@dataclass
class Jump:
    """A jump host. The nodes behind it share a session, since sshd limits logins at once."""

    passwords: Passwords  # Its own, so that none is sent to a node.
    lock: threading.Lock = field(default_factory=threading.Lock)
    connections: list[SshConnection] = field(default_factory=list)  # The last is the one in use.
    failure: tuple[float, Failure] | None = None


class Dialer:
    """Any number of threads may connect at once.

    `ask` is given a prompt such as "Password for me@gpu1", and returns the secret; it is None where
    there is no terminal. `tell` shows a notice.
    """

    def __init__(self, ask: Callable[[str], str] | None, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._config = Config()
        self._prompts = Prompts(ask)
        self._keyring = Keyring(self._prompts)
        self._passwords = Passwords(self._prompts)
        self._jumps: dict[Target, Jump] = {}

    def connect(self, node: Node) -> Connection:
        target = Target(node.host, node.user, node.ssh_port, node.jump, node.ssh_options, node.key)
        deadline = Deadline(self._prompts.clock, CONNECT_SECONDS)
        try:
            return self._reach(target, self._passwords, node.password_env, deadline, ())
        except Failure as failure:
            raise ClusterError(Problem(node.name, failure.what, failure.fix)) from None

    def close(self) -> None:
        for jump in self._jumps.copy().values():
            while jump.connections:
                jump.connections.pop().close()

    def _reach(
        self,
        target: Target,
        passwords: Passwords,
        password_env: str | None,
        deadline: Deadline,
        later_hops: tuple[Target, ...],
    ) -> SshConnection:
        """Log in to `target`, which may be a jump host on the way to `later_hops`."""
        settings = self._config.resolve(target)
        if settings.hostname == "ssh.runpod.io":
            raise Failure(
                "RunPod's proxy login needs a terminal and ignores commands.",
                "Use the pod's direct login, `SSH over exposed TCP`: ssh root@IP -p PORT.",
            )
        known = KnownHost(settings, self._tell)
        credentials = Credentials(settings, self._keyring, self._prompts, passwords, password_env)
        redials = 0
        while True:
            refused = len(credentials.refused)
            try:
                wire = self._wire(settings, known, deadline, later_hops)
                return self._log_in(wire, settings, known, credentials, deadline)
            except Dropped:
                if len(credentials.refused) > refused:
                    continue  # MaxAuthTries.
                redials += 1
                pause = random.uniform(0, 0.25 * redials)  # MaxStartups.
                if redials > REDIALS or not deadline.allows(pause + 1):
                    raise
                time.sleep(pause)

    def _log_in(
        self,
        wire: Wire,
        settings: Settings,
        known: KnownHost,
        credentials: Credentials,
        deadline: Deadline,
    ) -> SshConnection:
        session = Session(wire, settings, known.key_types(), deadline, self._tell)
        steps = {
            "sock": wire,
            "transport_factory": lambda *_, **__: session,
            "auth_strategy": SimpleNamespace(
                authenticate=lambda transport: credentials.log_in(transport, known.distrust)
            ),
        }
        # Fabric is kept from reading ssh_config, of which it understands too little. A connection
        # rebuilds the config that it is given, so threads cannot share one.
        config = fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True)
        try:
            connection = fabric.Connection("node", config=config, connect_kwargs=steps)
            connection.client.set_missing_host_key_policy(known)
            connection.open()
        except BaseException as error:
            session.close()
            if isinstance(error, OSError | EOFError | paramiko.SSHException):
                raise _explain(error, session, settings) from None
            raise
        host_key = key_line(session.get_remote_server_key())
        login = Login(settings.hostname, settings.port, settings.user, host_key)
        return SshConnection(session, login, known.distrust)

    def _wire(
        self,
        settings: Settings,
        known: KnownHost,
        deadline: Deadline,
        later_hops: tuple[Target, ...],
    ) -> Wire:
        if settings.get("proxycommand"):
            return Proxy(settings.proxy_command)
        if not (hop := settings.jump):
            return dial(settings, deadline)
        jump = self._jump_connection(hop, deadline, later_hops)
        session, known.jump_distrust = jump.session, jump.distrust
        ends = (settings.hostname, settings.port), ("127.0.0.1", 0)
        try:
            seconds = deadline.left()
            return Wire(
                within(
                    seconds, lambda: session.open_channel("direct-tcpip", *ends, timeout=seconds)
                )
            )
        except (OSError, EOFError, paramiko.SSHException):
            kind = Failure if session.active else Dropped
            raise kind(
                f"The jump host {hop.host} cannot reach it on port {settings.port}.",
                "Check its address as seen from there, and that TCP forwarding is allowed.",
            ) from None

    def _jump_connection(
        self, hop: Target, deadline: Deadline, later_hops: tuple[Target, ...]
    ) -> SshConnection:
        if hop in later_hops:
            raise Failure(
                "It is its own jump host.", f"Give {hop.host} `ProxyJump none` in ~/.ssh/config."
            )
        jump = self._jumps.setdefault(hop, Jump(Passwords(self._prompts)))
        began = time.monotonic()
        with _holding(jump.lock, deadline):
            if jump.failure and jump.failure[0] > began:
                raise jump.failure[1]
            if not (jump.connections and _is_alive(jump.connections[-1].session)):
                try:
                    way = self._reach(hop, jump.passwords, None, deadline, (*later_hops, hop))
                except Failure as cause:
                    failure = Failure(f"Jump host {hop.host}: {cause.what}", cause.fix)
                    jump.failure = (time.monotonic(), failure)
                    raise failure from None
                jump.connections.append(way)
            return jump.connections[-1]


@contextmanager
def _holding(lock: threading.Lock, deadline: Deadline) -> Iterator[None]:
    """Wait a little past the deadline, since the holder's own failure will say more."""
    while not lock.acquire(timeout=0.5):
        if not deadline.allows(-1):
            raise Failure("Its jump host cannot be reached in time.", "Try it with `ssh -v`.")
    try:
        yield
    finally:
        lock.release()


def _is_alive(session: Session) -> bool:
    """A link that died in silence still looks open."""
    if session.active and time.monotonic() - session.wire.last_data_at > QUIET_SECONDS:
        try:
            within(QUIET_SECONDS, lambda: session.global_request("keepalive@openssh.com"))
        except (OSError, EOFError, paramiko.SSHException):
            return False
    return session.active


def _explain(error: Exception, session: Session, settings: Settings) -> Failure:
    port = settings.port
    if isinstance(error, IncompatiblePeer):
        return Failure(
            f"It shares no algorithm with this machine: {error}.",
            "Allow curve25519-sha256, AES and an Ed25519, ECDSA or RSA host key at both ends.",
        )
    if session.sign_in_link and isinstance(error, TimeoutError):
        return Failure(
            "It waits for a sign-in in the browser.", f"Visit {session.sign_in_link} and try again."
        )
    if session.remote_version:
        if isinstance(error, TimeoutError):
            return Failure(
                "Its sshd answers, but the login stalls.", "Check its load, and the MTU."
            )
        if isinstance(error, EOFError):
            return Dropped("It hung up during the login.", "Look in its sshd's log for the reason.")
        return Failure(f"The login failed: {error}.", "See whether `ssh -v` gets further.")
    if isinstance(session.wire, Proxy):
        said = last_line(session.wire.child.stderr.text()) or "no SSH server answered"
        return Dropped(f"Its ProxyCommand failed: {said}.", "Check that command in ~/.ssh/config.")
    if isinstance(error, TimeoutError):
        return Failure(f"Port {port} is open, but no SSH server answers there.", CHECK_ADDRESS)
    return Dropped(f"Port {port} hangs up before SSH begins.", CHECK_ADDRESS)
