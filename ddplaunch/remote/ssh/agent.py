"""The user's ssh-agent. paramiko's client knows no IdentityAgent, timeout or second thread."""

from __future__ import annotations

import socket

import paramiko

from ddplaunch.remote.ssh.session import Field, pack
from ddplaunch.remote.ssh.waiting import Clock

LIST, SIGN = 11, 13  # Each is answered by the next number.
RSA_FLAGS = {"rsa-sha2-256": 2, "rsa-sha2-512": 4}
LIST_SECONDS, TOUCH_SECONDS = 3.0, 60.0


class SshAgent:
    def __init__(self, path: str, clock: Clock) -> None:
        self._path = path
        self._clock = clock
        self.keys: list[bytes] = []
        if listing := self._request(LIST_SECONDS, LIST):
            for _ in range(listing.get_int()):
                self.keys.append(listing.get_binary())
                listing.get_binary()  # Its comment.

    def sign(self, key: bytes, data: bytes, algorithm: str) -> bytes | None:
        with self._clock.stopped():  # It may want a touch or a click.
            answer = self._request(TOUCH_SECONDS, SIGN, key, data, RSA_FLAGS.get(algorithm, 0))
        return answer.get_binary() if answer else None

    def _request(self, timeout: float, kind: int, *fields: Field) -> paramiko.Message | None:
        try:
            with socket.socket(socket.AF_UNIX) as agent, agent.makefile("rb") as answers:
                agent.settimeout(timeout)
                agent.connect(self._path)
                agent.sendall(pack(bytes([kind]) + pack(*fields)))
                answer = answers.read(int.from_bytes(answers.read(4), "big"))
        except TimeoutError:
            self._path = ""  # The other nodes need not wait for it too.
            return None
        except OSError:
            return None
        return paramiko.Message(answer[1:]) if answer[:1] == bytes([kind + 1]) else None
