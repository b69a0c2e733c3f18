"""The launcher's calls: `find_engine`, `fetch` the image, then `start` a container."""

from __future__ import annotations

import os
import re
import select
import subprocess
import time
from contextlib import suppress
from functools import lru_cache
from typing import Any, NoReturn

from ..rpc.session import Refusal, Session, leave
from ..shell.environment import login_variables
from ..shell.login import last_lines
from ..system import machine
from . import flags
from .engine import Engine, choose
from .pull import pull

START_TIMEOUT = 300  # Without overlayfs, an engine first copies the whole image.
_READY = "-ddplaunch-ready-"
_USAGE = re.compile(rb"(?m)^(Usage:|Run '|See '|$).*\n")
_FIXES = {
    "could not select device driver": "Install the NVIDIA Container Toolkit, and restart docker.",
    "CDI device|nvidia.com/gpu": "Install the NVIDIA Container Toolkit, and run "
    "`sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`.",
    '[`"]sh[`"].*not found': "Use an image that has `sh` and Python.",
    "exec format error": "Build the image for this node's processor.",
    "": "Correct `image` and its `options`, until the container starts there by hand.",
}


def find_engine(session: Session, image: str) -> str | None:
    """Returns the image's `contents`, if it is here."""
    return _choice(session, image)[1]


def fetch(session: Session, image: str) -> str:
    """Sends the progress of the pull. Returns the image's `contents`."""
    engine, _ = _choice(session, image)
    pull(engine, image, lambda done, total: session.send({"done": done, "total": total}))
    return engine.contents(image) or ""


def start(
    session: Session, image: str, contents: str, options: list[str], gpus: bool, script: str
) -> NoReturn:
    """Sends one frame once `script` runs in the container. Stdin and stdout are then the script's.

    This agent stays only because sshd would otherwise close them.
    """
    engine, _ = _choice(session, image)
    home = os.path.expanduser("~")
    words = [
        *flags.PLAIN,
        *flags.SHARED,
        *flags.user(engine),
        *flags.devices(engine, gpus, options),
        *flags.folders(engine, session.workdir, contents),
        *(flags.PODMAN if engine.is_podman else ()),
        *(re.sub(r"(?<![^=])~(?=[/:])", lambda _: home, option) for option in options),
        image,
        *("sh", "-c", f"echo {_READY} >&2; PATH=$PYTHONUSERBASE/bin:$PATH; {script}"),
    ]
    try:
        client = _run(engine, [flags.MEMLOCK] * (not engine.is_rootless) + words)
    except Refusal as refusal:
        if "rlimit" not in refusal.what.lower():
            raise
        client = _run(engine, words)  # The checks say so, if InfiniBand needs more.
    session.send_last({"workdir": session.workdir, "machine": machine.identity("pid")})
    feeder = _connect(client)
    session.cleanup.callback(feeder.kill)
    if engine.is_podman:  # `--rm` may miss a container that a reboot has ended.
        filters = (f"--filter={one}" for one in (flags.LABEL, f"until={START_TIMEOUT}s"))
        with suppress(Refusal):
            engine.run("container", "prune", "--force", *filters)
    stdin = select.poll()
    stdin.register(0, select.POLLRDHUP)
    while client.poll() is None and not stdin.poll(200):
        pass
    leave()


def whereabouts(session: Session) -> str:
    return machine.identity("pid")


@lru_cache(maxsize=None)
def _choice(session: Session, image: str) -> tuple[Engine, str | None]:
    return choose(image, login_variables(session))


def _run(engine: Engine, words: list[str]) -> subprocess.Popen[bytes]:
    name = f"ddplaunch-{os.urandom(6).hex()}"
    client = subprocess.Popen(
        [engine.program, "run", f"--name={name}", *words],
        env=engine.variables,
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        assert client.stderr
        _await_script(engine, client.stderr.fileno())
    except BaseException:
        with suppress(subprocess.TimeoutExpired):
            client.communicate(timeout=10)
        client.kill()
        engine.run("rm", "--force", name)  # `--rm` does not cover one that has never started.
        raise
    return client


def _connect(client: subprocess.Popen[bytes]) -> subprocess.Popen[bytes]:
    """Join its streams to ours, so that it never sees one break. Returns what feeds its stdin.

    podman kills the container when it cannot write, and leaves stdin open when it cannot read.
    """
    quiet: dict[str, Any] = {"stderr": subprocess.DEVNULL, "cwd": "/", "start_new_session": True}
    assert client.stdin
    for stream, ours in ((client.stdout, 1), (client.stderr, 2)):
        subprocess.Popen("cat; exec cat >/dev/null", shell=True, stdin=stream, stdout=ours, **quiet)
    with client.stdin:
        return subprocess.Popen("cat", stdout=client.stdin, **quiet)


def _await_script(engine: Engine, errors: int) -> None:
    said, deadline = b"", time.monotonic() + START_TIMEOUT
    while _READY.encode() not in said:
        if not select.select([errors], [], [], max(deadline - time.monotonic(), 0))[0]:
            what = f"{engine.name} has not started the container within {START_TIMEOUT} s."
            raise Refusal(what, "Check its disk. An `--entrypoint` must run its arguments.")
        if not (data := os.read(errors, 1 << 16)):
            error = last_lines(_USAGE.sub(b"", said), 3)
            fix = next(fix for sign, fix in _FIXES.items() if re.search(sign, error))
            raise Refusal(f"{engine.name} cannot start the container: {error}", fix)
        said += data
