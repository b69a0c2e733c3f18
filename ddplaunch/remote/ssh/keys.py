"""The keys to offer a host, from files and the agent. Each is read and unlocked once."""

from __future__ import annotations

import base64
import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from ddplaunch.remote.ssh.agent import SshAgent
from ddplaunch.remote.ssh.config import Settings
from ddplaunch.remote.ssh.prompts import TRIES, Prompts
from ddplaunch.remote.ssh.session import pack

CERTIFIED = "-cert-v01@openssh.com"
OPENSSH_HEADER = b"-----BEGIN OPENSSH PRIVATE KEY-----"
UNREADABLE = (OSError, ValueError, IndexError, UnsupportedAlgorithm)

Signer = Callable[[bytes, str], bytes | None]


@dataclass(frozen=True)
class Identity:
    public: bytes
    sign: Signer = field(compare=False)
    unlocked: bool = field(default=False, compare=False)  # Signing needs no passphrase or touch.

    @property
    def kind(self) -> str:
        return paramiko.Message(self.public).get_binary().decode(errors="replace")


def public_blob(key: serialization.SSHPublicKeyTypes) -> bytes:
    line = key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    return base64.b64decode(line.split()[1])


def _signer(key: object) -> Signer:
    if isinstance(key, ed25519.Ed25519PrivateKey):
        return lambda data, algorithm: pack(algorithm, key.sign(data))
    if isinstance(key, rsa.RSAPrivateKey):
        signing: paramiko.PKey = paramiko.RSAKey(key=key)
    elif isinstance(key, ec.EllipticCurvePrivateKey):
        signing = paramiko.ECDSAKey(vals=(key, key.public_key()))
    else:
        raise UnsupportedAlgorithm("Only Ed25519, ECDSA and RSA keys can sign.")
    return lambda data, algorithm: signing.sign_ssh_data(data, algorithm).asbytes()


class KeyFile:
    def __init__(self, path: str, prompts: Prompts) -> None:
        self.path = path
        self.public = b""
        self.locked = False
        self.trouble = ""  # Why it could not be used, for the message if nothing else could.
        self._prompts = prompts
        self._lock = threading.Lock()
        self._tries = TRIES
        self._data = b""
        self._sign: Signer | None = None
        try:
            self._data = Path(path).read_bytes()
            self._load(None)
        except TypeError:
            self.locked = True
        except FileNotFoundError:
            self.trouble = "does not exist"
        except UNREADABLE:
            self.trouble = "is not a private key that can be used without ssh-agent"
        self.public = self.public or self._public_half()

    def _load(self, passphrase: bytes | None) -> None:
        modern = OPENSSH_HEADER in self._data
        load = serialization.load_ssh_private_key if modern else serialization.load_pem_private_key
        key: Any = load(self._data, passphrase, unsafe_skip_rsa_key_validation=True)
        self._sign, self.public = _signer(key), public_blob(key.public_key())
        self.locked, self.trouble = False, ""

    def _public_half(self) -> bytes:
        if OPENSSH_HEADER in self._data:
            with contextlib.suppress(*UNREADABLE):
                header = paramiko.Message(base64.b64decode(self._data.split(b"-----")[2]))
                header.get_bytes(len(b"openssh-key-v1\0"))
                _cipher, _kdf, _salt = (header.get_binary() for _ in range(3))
                header.get_int()
                return header.get_binary()
        for file in (self.path + ".pub", self.path):  # The latter picks one of the agent's keys.
            with contextlib.suppress(*UNREADABLE):
                kind, blob, *_ = Path(file).read_bytes().split()
                if base64.b64decode(blob).startswith(pack(kind)):
                    return base64.b64decode(blob)
        return b""

    def unlock(self) -> None:
        with self._lock:
            while self.locked and self._tries:
                self.trouble = "is locked by a passphrase"
                passphrase = self._prompts.ask(f"Passphrase for {self.path}")
                self._tries = self._tries - 1 if passphrase else 0
                with contextlib.suppress(TypeError, *UNREADABLE), self._prompts.clock.stopped():
                    self._load(os.fsencode(passphrase))

    def sign(self, data: bytes, algorithm: str) -> bytes | None:
        self.unlock()
        return self._sign(data, algorithm) if self._sign else None


class Keyring:
    def __init__(self, prompts: Prompts) -> None:
        self._prompts = prompts
        self._lock = threading.Lock()
        self._files: dict[str, KeyFile] = {}
        self._agents: dict[str, SshAgent] = {}
        self.accepted: set[bytes] = set()

    def files(self, settings: Settings) -> list[KeyFile]:
        paths = [settings.target.key] if settings.target.key else []
        paths += settings.paths("identityfile")
        with self._lock:
            for path in set(paths) - set(self._files):
                self._files[path] = KeyFile(path, self._prompts)
        return [self._files[path] for path in dict.fromkeys(paths)]

    def _agent(self, settings: Settings) -> SshAgent:
        (path,) = settings.values.get("identityagent", ["SSH_AUTH_SOCK"])
        if path == "SSH_AUTH_SOCK" or path.startswith("$"):
            path = os.environ.get(path.removeprefix("$"), "")
        with self._lock:
            if path not in self._agents:
                self._agents[path] = SshAgent("" if path == "none" else path, self._prompts.clock)
            return self._agents[path]

    def identities(self, settings: Settings) -> Iterator[Identity]:
        """In the order to try them: what has worked, what needs no passphrase, then the rest."""
        agent, files = self._agent(settings), self.files(settings)
        in_agent = {key: Identity(key, partial(agent.sign, key)) for key in agent.keys}
        certificates = settings.paths("certificatefile") + [f"{f.path}-cert.pub" for f in files]
        ready, locked = [], []
        for file in files:
            from_file = Identity(file.public, file.sign, unlocked=not file.locked)
            if file.public in in_agent and (file.locked or file.trouble):
                ready.append(in_agent[file.public])
            elif file.public and file.locked:
                locked.append(from_file)
            elif file.public and not file.trouble:
                ready.append(from_file)
        others = [] if settings.enabled("identitiesonly") else list(in_agent.values())
        keys = ready + others + locked
        ordered = dict.fromkeys(_certified(certificates, [*keys, *in_agent.values()]) + keys)
        yield from sorted(ordered, key=lambda identity: identity.public not in self.accepted)
        for file in files:
            if file.locked and not file.public:  # The old PEM format hides its public half.
                file.unlock()
            if file.public and not file.trouble:
                yield Identity(file.public, file.sign, unlocked=not file.locked)


def _certified(paths: list[str], keys: list[Identity]) -> list[Identity]:
    """Each certificate, paired with the key that it certifies."""
    found = []
    for path in paths:
        with contextlib.suppress(*UNREADABLE):
            line = Path(path).read_bytes().strip()
            certificate = serialization.load_ssh_public_identity(line)
            if isinstance(certificate, serialization.SSHCertificate):
                subject = public_blob(certificate.public_key())
                blob = base64.b64decode(line.split()[1])
                found += [replace(key, public=blob) for key in keys if key.public == subject][:1]
    return found
