"""Whether a host is who it claims to be, by OpenSSH's known_hosts files."""

from __future__ import annotations

import base64
import contextlib
import functools
import hashlib
import hmac
import os
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import paramiko
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from ddplaunch.remote.failure import Failure
from ddplaunch.remote.ssh.config import Settings, matches
from ddplaunch.remote.ssh.keys import CERTIFIED, public_blob

SUPPORTED = ("ssh-ed25519", *(f"ecdsa-sha2-nistp{bits}" for bits in (256, 384, 521)))
SUPPORTED += ("rsa-sha2-512", "rsa-sha2-256")
AUTHORITY, REVOKED = "@cert-authority", "@revoked"

_appending = threading.Lock()


@dataclass(frozen=True)
class Entry:
    file: str
    marker: str
    hosts: str
    kind: str
    key: bytes

    def covers(self, name: str) -> bool:
        if self.hosts.startswith("|1|"):
            with contextlib.suppress(ValueError):
                return self.hosts == _hashed(name, base64.b64decode(self.hosts.split("|")[2]))
            return False
        hits = [p for p in self.hosts.lower().split(",") if _fits(name, p.removeprefix("!"))]
        return bool(hits) and not any(pattern.startswith("!") for pattern in hits)


def _fits(name: str, pattern: str) -> bool:
    return matches(name, pattern) if "*" in pattern or "?" in pattern else name == pattern


def _hashed(name: str, salt: bytes) -> str:
    digest = hmac.digest(salt, os.fsencode(name), "sha1")
    return f"|1|{_base64(salt)}|{_base64(digest)}"


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


@functools.lru_cache(maxsize=8)
def parse(file: str, text: str) -> list[Entry]:
    entries = []
    for words in map(str.split, text.splitlines()):
        if words and not words[0].startswith("#"):
            with contextlib.suppress(ValueError):  # As OpenSSH does, pass over a damaged line.
                marker, hosts, kind, key, *_ = words if words[0].startswith("@") else ["", *words]
                entries.append(Entry(file, marker, hosts, kind, base64.b64decode(key)))
    return entries


def _read(files: Iterable[str]) -> list[Entry]:
    entries = []
    for file in files:
        with contextlib.suppress(OSError):
            entries += parse(file, Path(file).read_text(errors="replace"))
    return entries


def key_line(key: paramiko.PKey) -> str:
    return f"{key.get_name()} {key.get_base64()}"


class KnownHost(paramiko.MissingHostKeyPolicy):
    """What is on record for one host. paramiko is told of no keys, so it asks about every one."""

    def __init__(self, settings: Settings, tell: Callable[[str], None]) -> None:
        self._settings = settings
        self._tell = tell
        self._files = settings.known_hosts("userknownhostsfile")
        self._bare = (settings.get("hostkeyalias") or settings.hostname).lower()
        plain = settings.port == 22 or settings.get("hostkeyalias")
        self._name = self._bare if plain else f"[{self._bare}]:{settings.port}"
        entries = _read(self._files + settings.known_hosts("globalknownhostsfile"))
        self._own = [entry for entry in entries if entry.covers(self._name)]
        # An entry without the port can vouch for a key, but is no evidence against one.
        self._entries = self._own + [e for e in entries if not plain and e.covers(self._bare)]
        self.distrust: Failure | None = None  # A changed key that the user's settings let pass.
        self.jump_distrust: Failure | None = None  # The same, of the jump host that leads here.

    def key_types(self) -> list[str]:
        """The algorithms to ask for, beginning with those that can be verified."""
        allowed = self._settings.get("hostkeyalgorithms").split(",")
        known = {entry.kind for entry in self._entries if not entry.marker}
        types = sorted(SUPPORTED, key=lambda t: ("ssh-rsa" if "rsa" in t else t) not in known)
        if self._keys(AUTHORITY):
            types = [kind + CERTIFIED for kind in SUPPORTED] + types
        return [kind for kind in types if kind in allowed]

    def _keys(self, marker: str) -> set[bytes]:
        return {entry.key for entry in self._entries if entry.marker == marker}

    def missing_host_key(self, client: object, hostname: str, key: paramiko.PKey) -> None:
        certificate = _certificate(key)
        signer = certificate and public_blob(certificate.signature_key())
        if {key.asbytes(), signer} & self._keys(REVOKED) or self._on_revocation_list(key):
            raise Failure("Its host key is revoked.", "Ask its administrator for a new key.")
        if key.asbytes() in self._keys(""):
            return
        if certificate and signer in self._keys(AUTHORITY):
            if flaw := certificate_flaw(certificate, self._bare, time.time()):
                raise Failure(f"Its host certificate {flaw}.", "Ask its administrator to renew it.")
        elif earlier := [entry for entry in self._own if not entry.marker]:
            self._changed(key, earlier[0].file)
        else:
            self._new(key)

    def _on_revocation_list(self, key: paramiko.PKey) -> bool:
        shown = key_line(key)
        if key.public_blob:
            shown = f"{key.public_blob.key_type} {_base64(key.public_blob.key_blob)}"
        for file in self._settings.paths("revokedhostkeys"):
            listed = Path(file).read_bytes()
            if not listed.startswith(b"SSHKRL"):
                return key.get_base64().encode() in listed
            query = ["ssh-keygen", "-Qf", file, "/dev/stdin"]
            answer = subprocess.run(query, input=shown.encode(), capture_output=True, timeout=5)
            return answer.returncode != 0
        return False

    def _changed(self, key: paramiko.PKey, file: str) -> None:
        forget = shlex.join(["ssh-keygen", "-f", file, "-R", self._name])
        self.distrust = Failure(
            f"Its host key has changed, to {_fingerprint(key)}.",
            f"Someone may be intercepting. If the machine was replaced, run: {forget}",
        )
        if self._settings.enabled("stricthostkeychecking"):
            raise self.distrust
        self._tell(
            f"The host key of {self._name} has changed, so no password or secret is sent to it."
        )

    def _new(self, key: paramiko.PKey) -> None:
        settings = self._settings
        if settings.get("stricthostkeychecking") == "true" or settings.get("knownhostscommand"):
            raise Failure(
                f"Its host key {_fingerprint(key)} is new, and your SSH settings take no new ones.",
                "Verify the key, and add it to known_hosts.",
            )
        if jump := self.jump_distrust:
            # A known key would show that this is the node. A new one may be the interceptor's.
            what = "Its host key is new, and the host key of a jump host before it has changed."
            self.distrust = Failure(what, jump.fix)
            return
        hosts = self._name
        if settings.enabled("hashknownhosts"):
            hosts = _hashed(hosts, os.urandom(20))
        notice = f"Accepted the new host key of {self._name}: {_fingerprint(key)}."
        try:
            for file in self._files[:1]:
                _append(Path(file), f"{hosts} {key_line(key)}\n")
        except OSError as error:
            notice += f" It could not be saved in {self._files[0]}: {error.strerror}."
        # If the login must dial again, it has to meet the same key.
        self._own.append(Entry("".join(self._files[:1]), "", hosts, key.get_name(), key.asbytes()))
        self._entries.append(self._own[-1])
        self._tell(notice)


def _append(file: Path, line: str) -> None:
    file.parent.mkdir(0o700, exist_ok=True)
    with _appending, file.open("ab+", buffering=0) as known:
        size = known.seek(0, os.SEEK_END)
        unfinished = size and os.pread(known.fileno(), 1, size - 1) != b"\n"
        known.write(os.fsencode("\n" + line if unfinished else line))


def _fingerprint(key: paramiko.PKey) -> str:
    return f"{key.get_name()} SHA256:{_base64(hashlib.sha256(key.asbytes()).digest()).rstrip('=')}"


def _certificate(key: paramiko.PKey) -> serialization.SSHCertificate | None:
    """The certificate that came with `key`, if its signature is real."""
    if not key.public_blob:
        return None
    line = f"{key.public_blob.key_type} {_base64(key.public_blob.key_blob)}"
    with contextlib.suppress(ValueError, InvalidSignature, UnsupportedAlgorithm):
        certificate = serialization.load_ssh_public_identity(line.encode())
        if isinstance(certificate, serialization.SSHCertificate):
            certificate.verify_cert_signature()
            return certificate
    raise Failure("Its host certificate is not valid.", "Ask its administrator to renew it.")


def certificate_flaw(certificate: serialization.SSHCertificate, name: str, now: float) -> str:
    principals = [os.fsdecode(principal) for principal in certificate.valid_principals]
    if certificate.type != serialization.SSHCertificateType.HOST or certificate.critical_options:
        return "is not meant for a host"
    if not certificate.valid_after <= now < certificate.valid_before:
        return "has expired, or is not valid yet"
    if principals and not any(matches(name, principal) for principal in principals):
        return "is for another name"
    return ""
