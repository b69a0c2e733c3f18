"""Dialling another node's relay with OpenSSH."""

from __future__ import annotations

import asyncio
import math
import os
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from typing import IO, TypedDict

from ..system import processes

GREETING = b"\0ddplaunch relay\0"  # Start-up files may print before it.
LOGIN_TIMEOUT = 15.0
BUFFER = 1 << 20
# OpenSSH's first choice is the slower where the processor has AES instructions.
CIPHERS = (
    "aes128-gcm@openssh.com,aes256-gcm@openssh.com,chacha20-poly1305@openssh.com,"
    "aes128-ctr,aes256-ctr"
)


class Destination(TypedDict):
    host: str
    port: int
    user: str
    host_key: str
    private_key: str


def command(to: Destination, key: str, known_hosts: str, patience: float) -> list[str]:
    """The user's own configuration, keys and agent play no part."""
    options = {
        "BatchMode": "yes",
        "Ciphers": CIPHERS,
        "ConnectTimeout": 10,
        "GlobalKnownHostsFile": os.devnull,
        "HostKeyAlias": "node",
        "IdentitiesOnly": "yes",
        "IdentityFile": key,
        "LogLevel": "INFO",
        "PreferredAuthentications": "publickey",
        "ServerAliveCountMax": math.ceil(patience),
        "ServerAliveInterval": 1,
        "StrictHostKeyChecking": "yes",
        "UpdateHostKeys": "no",
        "UserKnownHostsFile": known_hosts,
    }
    flags = [f"-o{name}={value}" for name, value in options.items()]
    login = ["-l", to["user"], "-p", str(to["port"]), "--", to["host"]]
    return ["ssh", "-T", "-F", os.devnull, *flags, *login, "ddplaunch-relay"]


class Client:
    """One ssh process. `socket` is its stdin and stdout."""

    def __init__(self, to: Destination, patience: float) -> None:
        self._key = _unnamed_file(to["private_key"])
        self._known_hosts = _unnamed_file(f"node {to['host_key']}\n")
        self._stderr = _unnamed_file("")
        self.socket, theirs = socket.socketpair()
        self.socket.setblocking(False)
        for end in (self.socket, theirs):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER)
        with theirs:
            self._process = subprocess.Popen(
                command(to, _path(self._key), _path(self._known_hosts), patience),
                env={name: value for name, value in os.environ.items() if name != "SSH_AUTH_SOCK"},
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._stderr,
                preexec_fn=lambda: processes.prctl(processes.PR_SET_PDEATHSIG, signal.SIGKILL),
            )

    async def greeted(self) -> bool:
        loop = asyncio.get_running_loop()

        async def read_greeting() -> bool:
            received = b""
            while data := await loop.sock_recv(self.socket, 4096):
                received = received[-len(GREETING) :] + data
                if GREETING in received:
                    return True
            return False

        with self._key, suppress(OSError, asyncio.TimeoutError):
            return await asyncio.wait_for(read_greeting(), LOGIN_TIMEOUT)
        return False

    def close(self) -> str:
        """End it. Returns why it had ended, or else that it had not answered."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.1)  # It closes its stdout before it says why.
        code = self._process.poll()
        self._process.kill()
        self._process.wait()
        with self.socket, self._known_hosts, self._stderr:
            self._stderr.seek(0)
            said = self._stderr.read().decode(errors="replace").strip().splitlines()
        if code is None:
            return "the other end does not answer"
        if code < 0:
            return f"ssh was ended by signal {-code}"
        return said[-1][-300:].rstrip(".") if said else "the other end closed it"


def _unnamed_file(text: str) -> IO[bytes]:
    """A file in memory that no crash can leave behind."""
    file = tempfile.TemporaryFile(dir="/dev/shm", buffering=0)  # noqa: SIM115
    file.write(text.encode())
    return file


def _path(file: IO[bytes]) -> str:
    return f"/proc/{os.getpid()}/fd/{file.fileno()}"  # ssh closes the descriptors that it inherits.
