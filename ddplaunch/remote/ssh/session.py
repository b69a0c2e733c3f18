"""One SSH session. Whatever relies on the inside of paramiko is in this file."""

from __future__ import annotations

import contextlib
import logging
import queue
import re
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import paramiko
from paramiko import common
from paramiko.buffered_pipe import BufferedPipe, PipeTimeout
from paramiko.packet import Packetizer

from ddplaunch.remote.ssh.config import Settings
from ddplaunch.remote.ssh.waiting import Deadline
from ddplaunch.remote.ssh.wire import Wire

logging.getLogger("paramiko").addHandler(logging.NullHandler())

WINDOW = 4 << 20  # What a channel may have in flight, and so what an unread one costs.
PACKET = 128 << 10
SIGN_IN_SECONDS = 180.0
# Tailscale SSH sends this as a banner, and holds the login until the page has been visited.
_SIGN_IN = re.compile(rb"To authenticate, visit:\s*(https?://[!-~]+)")
LOGIN_REPLIES = (
    common.MSG_SERVICE_ACCEPT,
    common.MSG_USERAUTH_FAILURE,
    common.MSG_USERAUTH_SUCCESS,
    common.MSG_USERAUTH_INFO_REQUEST,  # The same number means "that key would do".
)

Field = str | bytes | bool | int


def pack(*fields: Field) -> bytes:
    """Fields in SSH's encoding."""
    message = paramiko.Message()
    for field in fields:
        if isinstance(field, bool):
            message.add_boolean(field)
        elif isinstance(field, int):
            message.add_int(field)
        elif isinstance(field, str):
            message.add_string(field.encode(errors="surrogateescape"))
        else:
            message.add_string(field)
    return message.asbytes()


class _PacketizerWithoutTimer(Packetizer):
    def start_handshake(self, timeout: float) -> None:
        """paramiko's timer is a thread that outlives a failed handshake."""


class _ChannelSender:
    """Sends a channel's messages to its session, and drops any that would follow its CLOSE.

    paramiko's threads can send one late, and sshd then ends the whole session: on a jump host,
    that of every node.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._closed = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def _send_user_message(self, message: paramiko.Message) -> None:
        with self._lock:
            if not self._closed:
                self._closed = message.asbytes()[0] == common.MSG_CHANNEL_CLOSE
                self._session._send_user_message(message)


class Session(paramiko.Transport):
    """A transport whose login is a plain exchange of messages, on the caller's thread.

    paramiko's own cannot ask whether a key would do before it is unlocked, spends two round trips
    on each try, and runs prompts on the thread that reads the socket.
    """

    _active_check_timeout = 1.0  # Each session's reader wakes this often. Closing wakes it at once.
    _handler_table: dict[int, Any]
    _send_user_message: Any
    active: bool
    server_extensions: dict[str, bytes]

    def __init__(
        self,
        wire: Wire,
        settings: Settings,
        key_types: Sequence[str],
        deadline: Deadline,
        tell: Callable[[str], None],
    ) -> None:
        stream: Any = wire
        super().__init__(stream, WINDOW, PACKET, packetizer_class=_PacketizerWithoutTimer)
        self.name = f"ssh-{settings.hostname}"
        self.wire = wire
        self.sign_in_link = ""
        self._hostname = settings.hostname
        self._tell = tell
        self._deadline = deadline
        self._key_types = key_types
        self._replies: queue.SimpleQueue[tuple[int, paramiko.Message] | None] = queue.SimpleQueue()
        for kind in LOGIN_REPLIES:
            self._handler_table[kind] = partial(self._queue_reply, kind)
        self._handler_table[common.MSG_USERAUTH_BANNER] = self._read_banner
        offer = self.get_security_options()
        ciphers = _allowed(offer.ciphers, settings.get("ciphers"))
        offer.ciphers = sorted(ciphers, key=lambda name: "gcm" not in name)
        offer.digests = _allowed(offer.digests, settings.get("macs"))
        offer.kex = _allowed(offer.kex, settings.get("kexalgorithms"))

    @property
    def preferred_keys(self) -> Sequence[str]:
        return self._key_types

    def start_client(
        self, event: threading.Event | None = None, timeout: float | None = None
    ) -> None:
        done = threading.Event()
        super().start_client(done)
        while not done.wait(self._deadline.left()):
            pass
        if not self.active:
            raise self.get_exception() or EOFError()

    def run(self) -> None:
        try:
            super().run()
        finally:
            self._replies.put(None)

    def close(self) -> None:
        super().close()
        self.wire.close()
        if self.is_alive() and self is not threading.current_thread():
            self.join(0.5)

    def _read_banner(self, message: paramiko.Message) -> None:
        if not self.sign_in_link and (link := _SIGN_IN.search(message.get_binary())):
            self.sign_in_link = link[1].decode()
            self._deadline.extend(SIGN_IN_SECONDS)
            self._tell(f"{self._hostname} waits for you to sign in at {self.sign_in_link}")

    def _queue_reply(self, kind: int, message: paramiko.Message) -> None:
        self._replies.put((kind, message))

    def post(self, kind: int, *fields: Field) -> None:
        """Send a message, and wait for no reply."""
        self._send_user_message(_message(kind, *fields))

    def open_channel(self, *args: Any, **keywords: Any) -> paramiko.Channel:
        channel = super().open_channel(*args, **keywords)
        channel.transport = cast(Session, _ChannelSender(self))
        return channel

    def login_reply(self) -> tuple[int, paramiko.Message]:
        while True:
            try:
                reply = self._replies.get(timeout=self._deadline.left())
            except queue.Empty:
                continue
            if reply is None:
                raise EOFError
            return reply


def execute(channel: paramiko.Channel, command: str) -> None:
    """As `channel.exec_command`, without the wait. A refusal closes the channel."""
    _post_on(channel, common.MSG_CHANNEL_REQUEST, "exec", True, command)


def read(channel: paramiko.Channel, pipe: BufferedPipe[Any], timeout: float | None) -> bytes:
    """As `channel.recv`, whose timeout is shared with `send` and with other threads."""
    try:
        data: bytes = pipe.read(1 << 20, timeout)
    except PipeTimeout:
        raise TimeoutError from None
    if room := cast(Any, channel)._check_add_window(len(data)):
        with contextlib.suppress(EOFError, paramiko.SSHException):  # The next read ends.
            _post_on(channel, common.MSG_CHANNEL_WINDOW_ADJUST, room)
    return data


def _post_on(channel: paramiko.Channel, kind: int, *fields: Field) -> None:
    sender = cast(_ChannelSender, channel.transport)
    sender._send_user_message(_message(kind, channel.remote_chanid, *fields))


def _message(kind: int, *fields: Field) -> paramiko.Message:
    return paramiko.Message(bytes([kind]) + pack(*fields))


def _allowed(ours: Sequence[str], configured: str) -> list[str]:
    names = {name.removesuffix("@libssh.org") for name in configured.split(",")}
    return [name for name in ours if name.removesuffix("@libssh.org") in names]
