"""What the user's ssh_config says about a host, as OpenSSH itself resolves it."""

from __future__ import annotations

import fnmatch
import os
import pwd
import re
import shlex
import socket
import subprocess
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ddplaunch.remote.failure import Failure, last_line

ANY_HOST = "ddplaunch-any-host.invalid"
# The hosts that ssh takes as written. It rewrites capitals, and addresses such as 10.1.
PLAIN_HOST = re.compile(r"[a-z][a-z0-9._-]*|(?:(?:0|[1-9]\d*)\.){3}(?:0|[1-9]\d*)")
HOP = re.compile(r"(?:ssh://)?(?:(?P<user>.+)@)?\[?(?P<host>.+?)\]?(?::(?P<port>\d+))?")


@dataclass(frozen=True)
class Target:
    """The words of an `ssh` command line."""

    host: str
    user: str | None = None
    port: int | None = None
    jump: str | None = None
    options: tuple[str, ...] = ()
    key: str | None = None

    @property
    def flags(self) -> tuple[str, ...]:
        pairs = [("-l", self.user), ("-p", self.port), ("-J", self.jump)]
        pairs += [("-o", option) for option in self.options]
        return tuple(word for flag, value in pairs if value for word in (flag, str(value)))


@dataclass(frozen=True)
class Settings:
    """The output of `ssh -G`."""

    target: Target
    values: Mapping[str, list[str]]

    def get(self, name: str) -> str:
        """The option's value, or "" if it is unset or `none`."""
        value = self.values.get(name, [""])[0]
        return "" if value == "none" else value

    def enabled(self, name: str) -> bool:
        return self.get(name) not in ("", "no", "false")

    @property
    def hostname(self) -> str:
        return self.get("hostname")

    @property
    def port(self) -> int:
        return int(self.get("port"))

    @property
    def user(self) -> str:
        return self.get("user")

    @property
    def jump(self) -> Target | None:
        """The last jump host, which is itself reached through the others."""
        earlier, _, last = self.get("proxyjump").rpartition(",")
        if not (hop := HOP.fullmatch(last)):
            return None
        port = int(hop["port"]) if hop["port"] else None
        return Target(hop["host"], hop["user"], port, earlier or None, key=self.target.key)

    @property
    def proxy_command(self) -> str:
        tokens = {letter: shlex.quote(value) for letter, value in self._tokens().items()}
        return _fill(self.get("proxycommand"), tokens)

    def paths(self, name: str) -> list[str]:
        """The files that an option names, which `ssh -G` leaves unexpanded."""
        tokens = self._tokens()
        written = [path for path in self.values.get(name, []) if path != "none"]
        written = [re.sub(r"^~(?=/|$)", "%d", path) for path in written]
        return [os.path.expandvars(_fill(path, tokens)) for path in written]

    def known_hosts(self, name: str) -> list[str]:
        """These come on one line, unquoted."""
        return [path for path in re.split(r" (?=[/~])", self.get(name)) if path]

    def _tokens(self) -> dict[str, str]:
        account, here = pwd.getpwuid(os.getuid()), socket.gethostname()
        return {
            "%": "%",
            "d": account.pw_dir,  # As in OpenSSH, which ignores HOME.
            "h": self.hostname,
            "i": str(account.pw_uid),
            "k": self.get("hostkeyalias") or self.target.host,
            "L": here.partition(".")[0],
            "l": here,
            "n": self.target.host,
            "p": str(self.port),
            "r": self.user,
            "u": account.pw_name,
        }


def _fill(text: str, tokens: Mapping[str, str]) -> str:
    return re.sub(r"%(.)", lambda token: tokens.get(token[1], token[0]), text)


def hosts_with_own_settings(config: Iterable[str]) -> list[str]:
    """Patterns that cover every host which these lines may treat unlike any other."""
    patterns = []
    for line in config:
        keyword, *values = re.split(r"""[\s="']+""", line.strip().lower())
        if keyword == "host":
            patterns += [value.lstrip("!") for value in values if value != "*"]
        elif (
            keyword in ("match", "canonicalizehostname")
            or (keyword == "include" and "%" in line)
            or (keyword != "controlpath" and "%C" in line)
        ):
            return ["*"]
    return patterns


def matches(name: str, pattern: str) -> bool:
    """OpenSSH's patterns know `*` and `?`, and no brackets."""
    return fnmatch.fnmatchcase(name.lower(), pattern.lower().replace("[", "[[]"))


class Config:
    """Asks `ssh -G`: once for all the hosts that no config file singles out."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._special: list[str] | None = None
        self._shared: dict[tuple[str, ...], str] = {}

    def resolve(self, target: Target) -> Settings:
        values: dict[str, list[str]] = {}
        for line in (self._ordinary(target) or _ask(target.host, target.flags)[0]).splitlines():
            name, _, value = line.partition(" ")
            values.setdefault(name, []).append(value)
        return Settings(target, values)

    def _ordinary(self, target: Target) -> str | None:
        if not PLAIN_HOST.fullmatch(target.host) or hosts_with_own_settings(target.options):
            return None
        with self._lock:
            if self._special is None:
                self._shared[target.flags], files = _ask(ANY_HOST, target.flags)
                text = "\n".join(Path(file).read_text(errors="replace") for file in files)
                self._special = hosts_with_own_settings(text.splitlines())
            if any(matches(host, p) for host in (target.host, ANY_HOST) for p in self._special):
                return None
            if target.flags not in self._shared:
                self._shared[target.flags] = _ask(ANY_HOST, target.flags)[0]
            return self._shared[target.flags].replace(ANY_HOST, target.host)


def _ask(host: str, flags: tuple[str, ...]) -> tuple[str, list[str]]:
    """The settings for `host`, and the files that they came from."""
    argv = ["ssh", "-GTv", *flags, "--", host]
    try:
        ssh = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
    except FileNotFoundError:
        raise Failure("This machine has no `ssh`.", "Install the OpenSSH client.") from None
    except subprocess.TimeoutExpired:
        raise Failure("`ssh -G` hangs.", "Check the `Match exec` lines in ~/.ssh/config.") from None
    log = ssh.stderr.splitlines()
    if ssh.returncode:
        errors = [line for line in log if not line.startswith((b"debug", b"OpenSSH_"))]
        raise Failure(
            f"ssh refuses its settings: {last_line(os.fsdecode(b''.join(errors[:1])))}.",
            "Correct ~/.ssh/config, or the node's SSH options.",
        )
    reading = b"debug1: Reading configuration data "
    files = [line.removeprefix(reading) for line in log if line.startswith(reading)]
    return os.fsdecode(ssh.stdout), [os.fsdecode(file) for file in files]
