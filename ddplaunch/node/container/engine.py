"""Finds the docker or podman that works for this user."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
from typing import Any, NamedTuple

from ..rpc.session import Refusal
from ..shell.environment import which
from ..shell.login import last_lines

TIMEOUT = 60


class Engine(NamedTuple):
    program: str
    variables: dict[str, str]
    is_podman: bool = False  # It may be installed under docker's name.
    is_rootless: bool = False
    runtime: str = ""

    @property
    def name(self) -> str:
        return os.path.basename(self.program)

    def run(self, *words: str) -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(
                [self.program, *words],
                env=self.variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            what = f"`{self.name} {words[0]}` has not answered for {TIMEOUT} s."
            raise Refusal(what, f"Check {self.name} and its disk, or restart it.") from None

    def contents(self, image: str) -> str | None:
        """A digest of the image's files, if it is here. Its id differs between engines."""
        done = self.run("image", "inspect", "--format={{json .RootFS.Layers}}", image)
        return None if done.returncode else hashlib.sha256(done.stdout.strip()).hexdigest()[:12]


def choose(image: str, variables: dict[str, str]) -> tuple[Engine, str | None]:
    """The engine that has the image, with its `contents`; or else the first that works."""
    working, refusals = [], []
    for program in filter(None, (which(name, variables, "/") for name in ("docker", "podman"))):
        try:
            engine = _examine(Engine(program, variables))
        except Refusal as refusal:
            refusals.append(refusal)
            continue
        if contents := engine.contents(image):
            return engine, contents
        working.append(engine)
    if working:
        return working[0], None
    if refusals:
        raise Refusal("\n".join(r.what for r in refusals), "\n".join(r.fix for r in refusals))
    raise Refusal(
        "`image` needs docker or podman, and neither is on the login's PATH.",
        "Install one, as with `sudo apt-get install podman`. "
        "If the node is itself a container, remove `image`.",
    )


def _examine(engine: Engine) -> Engine:
    done = engine.run("info", "--format={{json .}}")
    info: dict[str, Any] = json.loads(done.stdout) if done.stdout.startswith(b"{") else {}
    if done.returncode or not info or info.get("ServerErrors"):
        said = "\n".join(info.get("ServerErrors") or ()) or last_lines(done.stderr, 2)
        fix = f"Make `{engine.name} info` succeed for this user."
        if engine.name == "docker" and "permission denied" in said.lower():
            fix = "Join its group: `sudo usermod -aG docker $USER`."
        elif engine.name == "docker":
            fix = "Start it, as with `sudo systemctl start docker`."
        raise Refusal(f"{engine.name} does not work: {said}", fix)
    if "host" not in info:
        if "name=rootless" in (info.get("SecurityOptions") or ()):
            what = "Rootless docker does not give a container the node's own network."
            raise Refusal(what, "Use the system's docker, or podman.")
        return engine
    is_rootless = os.getuid() != 0
    if is_rootless and ends_at_logout(engine.variables.get("USER", "")):
        what = "systemd would end rootless podman, and the job with it, when you log out."
        raise Refusal(what, "Run `loginctl enable-linger` there once.")
    runtime = info["host"]["ociRuntime"]["name"]
    return Engine(engine.program, engine.variables, True, is_rootless, runtime)


def ends_at_logout(user: str, root: str = "/") -> bool:
    """Whether systemd runs a manager for this user, which it stops after their last session."""
    has_manager = os.path.exists(os.path.join(root, f"run/user/{os.getuid()}/systemd"))
    return has_manager and not os.path.exists(os.path.join(root, "var/lib/systemd/linger", user))
