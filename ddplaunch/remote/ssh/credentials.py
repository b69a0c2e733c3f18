"""Proving who the user is to one host (RFC 4252 and 4256)."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

import paramiko
from paramiko import common

from ddplaunch.remote.failure import Failure
from ddplaunch.remote.ssh.config import Settings
from ddplaunch.remote.ssh.keys import CERTIFIED, Identity, Keyring
from ddplaunch.remote.ssh.prompts import TRIES, Passwords, Prompts
from ddplaunch.remote.ssh.session import Field, Session, pack

Reply = tuple[int, paramiko.Message]
SWITCHES = {
    "publickey": "pubkeyauthentication",
    "password": "passwordauthentication",
    "keyboard-interactive": "kbdinteractiveauthentication",
}
NEEDS_MORE = common.MSG_USERAUTH_INFO_REQUEST


@dataclass(frozen=True)
class Attempt:
    method: str
    secret: bytes | str = field(repr=False)  # A public key, a password, or "".
    reply: Reply


@dataclass
class Credentials:
    """What can be offered to a host.

    It remembers what was refused, so when sshd hangs up after `MaxAuthTries`, the next connection
    goes on from there.
    """

    settings: Settings
    keyring: Keyring
    prompts: Prompts
    passwords: Passwords
    password_env: str | None
    refused: set[bytes | str] = field(default_factory=set, repr=False)
    _first_methods: tuple[str, ...] = (
        "publickey",
    )  # Asking what the host takes costs a round trip.
    _question_rounds: int = 0

    @property
    def _account(self) -> str:
        port = "" if self.settings.port == 22 else f":{self.settings.port}"
        return f"{self.settings.user}@{self.settings.hostname}{port}"

    def log_in(self, session: Session, distrust: Failure | None) -> None:
        """Log in, or raise Failure. With `distrust`, no password is sent."""
        session.post(common.MSG_SERVICE_REQUEST, "ssh-userauth")
        session.login_reply()
        offered, self._first_methods = list(self._first_methods), ()
        passed: set[bytes | str] = set()  # Each was one step of several.
        asked = False
        while True:
            attempt = self._attempt(session, offered, passed, distrust)
            if not attempt:
                if asked:
                    raise self._refusal(offered)
                asked, attempt = True, Attempt("none", "", self._request(session, "none"))
            kind, reply = attempt.reply
            if kind == common.MSG_USERAUTH_SUCCESS:
                self._remember(attempt.secret)
                return
            offered = reply.get_list()
            if reply.get_boolean():
                self._remember(attempt.secret)
                passed.add(attempt.secret)
            elif attempt.method in offered and attempt.secret:
                self.refused.add(attempt.secret)

    def _remember(self, secret: bytes | str) -> None:
        if isinstance(secret, bytes):
            self.keyring.accepted.add(secret)
        elif secret and not self.password_env:
            self.passwords.accepted(self._account, secret)

    def _attempt(
        self,
        session: Session,
        offered: list[str],
        passed: set[bytes | str],
        distrust: Failure | None,
    ) -> Attempt | None:
        """Try the next thing, if any is left."""
        preferred = self.settings.get("preferredauthentications") or ",".join(SWITCHES)
        for method in preferred.split(","):
            if method not in offered or not self.settings.enabled(SWITCHES.get(method, "")):
                continue
            if method == "publickey":
                attempt = self._try_key(session, passed)
            elif distrust:
                raise distrust
            elif method == "password":
                attempt = self._try_password(session)
            else:
                attempt = self._answer_questions(session)
            if attempt:
                return attempt
        return None

    def _request(self, session: Session, method: str, *fields: Field) -> Reply:
        user = self.settings.user
        session.post(common.MSG_USERAUTH_REQUEST, user, "ssh-connection", method, *fields)
        return session.login_reply()

    def _try_key(self, session: Session, passed: set[bytes | str]) -> Attempt | None:
        for key in self.keyring.identities(self.settings):
            if key.public not in self.refused | passed:
                if reply := self._offer(session, key):
                    return Attempt("publickey", key.public, reply)
                self.refused.add(key.public)
        return None

    def _offer(self, session: Session, key: Identity) -> Reply | None:
        """None if the host would take the key, but it cannot sign."""
        algorithm = key.kind
        if algorithm.startswith("ssh-rsa"):
            wanted = session.server_extensions.get("server-sig-algs", b"")
            bits = 512 if b"rsa-sha2-512" in wanted else 256
            algorithm = algorithm.replace("ssh-rsa", f"rsa-sha2-{bits}")
        if not key.unlocked:
            reply = self._request(session, "publickey", False, algorithm, key.public)
            if reply[0] != NEEDS_MORE:
                return reply
        claim = ("publickey", True, algorithm, key.public)
        signed = pack(session.session_id or b"") + bytes([common.MSG_USERAUTH_REQUEST])
        signed += pack(self.settings.user, "ssh-connection", *claim)
        signature = key.sign(signed, algorithm.removesuffix(CERTIFIED))
        return self._request(session, *claim, signature) if signature else None

    def _next_password(self) -> str:
        if self.password_env:
            password = os.environ.get(self.password_env, "")
            return "" if password in self.refused else password
        return self.passwords.next(self._account, self.refused)

    def _try_password(self, session: Session) -> Attempt | None:
        if not (password := self._next_password()):
            return None
        reply = self._request(session, "password", False, password)
        if reply[0] == NEEDS_MORE:
            raise Failure("Its password has expired.", "Log in with ssh once, and set a new one.")
        return Attempt("password", password, reply)

    def _answer_questions(self, session: Session) -> Attempt | None:
        """Answer the host's questions. None if one has no answer."""
        self._question_rounds += 1
        if self._question_rounds > TRIES + len(self.refused):
            return None
        password = ""
        kind, message = self._request(session, "keyboard-interactive", "", "")
        while kind == NEEDS_MORE:
            _title, _instructions, _language = (message.get_binary() for _ in range(3))
            answers = []
            for _ in range(min(message.get_int(), 100)):
                question = message.get_binary().decode(errors="replace").strip(": \r\n")
                message.get_boolean()
                if _asks_for_password(question) and not password:
                    answer = password = self._next_password()
                else:  # A one-time code, which is never kept.
                    shown = "".join(filter(str.isprintable, question))
                    answer = self.prompts.ask(f"{shown} for {self._account}")
                if not answer:
                    return None
                answers.append(answer)
            session.post(common.MSG_USERAUTH_INFO_RESPONSE, len(answers), *answers)
            kind, message = session.login_reply()
        return Attempt("keyboard-interactive", password, (kind, message))

    def _refusal(self, offered: list[str]) -> Failure:
        user = self.settings.user
        if any(isinstance(secret, str) for secret in self.refused):
            source = f"${self.password_env}" if self.password_env else "the password"
            return Failure(f"It refuses the password for {user}.", f"Check `user` and {source}.")
        takes_password = "password" in offered or "keyboard-interactive" in offered
        if takes_password and self.password_env and not os.environ.get(self.password_env):
            return Failure(
                f"It asks for a password, and ${self.password_env} is not set.",
                f"Export {self.password_env}.",
            )
        for file in self.keyring.files(self.settings) if "publickey" in offered else ():
            if file.trouble and (file.locked or file.path == self.settings.target.key):
                fix = "Add it to ssh-agent with ssh-add." if file.locked else "Correct `key`."
                return Failure(f"The key {file.path} {file.trouble}.", fix)
        if takes_password:
            return Failure(
                f"It asks for a password or a code for {user}, and none was given.",
                "Set `password_env` or `key`, or run from a terminal.",
            )
        return Failure(
            f"It takes none of your keys for {user}.",
            "Set `user` and `key`, or add your key to its ~/.ssh/authorized_keys.",
        )


def _asks_for_password(question: str) -> bool:
    words = question.lower()
    return "password" in words and not any(
        w in words for w in ("one-time", "one time", "otp", "new")
    )
