"""The run's line in ~/.ssh/authorized_keys: adding it, and leaving the file as it was.

The line's comment names its run, and ends with a note of what had to be created for it: the file,
~/.ssh, or a final newline. A later run's line copies that note, so the last line to go can undo it.
"""

from __future__ import annotations

import fcntl
import os
import pwd
import re
import time
from contextlib import contextmanager, suppress
from typing import BinaryIO, Callable, Iterator

from ..rpc.session import Refusal
from ..state.layout import Layout
from ..system import machine
from . import handoff_socket

NO_FOLDER, NO_FILE, WHOLE = "nofolder", "nofile", "whole"  # Or the size of an unterminated file.
_OURS = re.compile(
    rb"^restrict,command=.* ddplaunch:(\w+):(\w+):([\w.-]+):(?P<was>\w+)\n",
    re.MULTILINE,
)


def with_line(text: bytes, line: str, lacking: str | None) -> bytes:
    """`line` gets its note here. `lacking` is NO_FOLDER or NO_FILE, if there was no file."""
    unterminated = text[-1:] not in (b"", b"\n")
    earlier = _OURS.search(text)
    was = earlier["was"].decode() if earlier else lacking or WHOLE
    return (
        text + b"\n" * unterminated + os.fsencode(f"{line}:{len(text) if unterminated else was}\n")
    )


def without(text: bytes, is_stale: Callable[[str, Layout], bool]) -> tuple[bytes, str | None]:
    """What stays, and NO_FOLDER or NO_FILE if that much should go too."""
    notes = []

    def edit(line: re.Match[bytes]) -> bytes:
        machine, key, run, was = (part.decode() for part in line.groups())
        if not is_stale(machine, Layout(key, run)):
            return line[0]
        notes.append(was)
        return b""

    rest = _OURS.sub(edit, text)
    if str(len(rest) - 1) in notes and not _OURS.search(rest) and rest.endswith(b"\n"):
        return rest[:-1], None
    return rest, next((was for was in (NO_FOLDER, NO_FILE) if was in notes and not rest), None)


def check_writable() -> None:
    if os.path.exists(path := _path()) and not os.access(path, os.W_OK):
        raise Refusal(
            f"`network: ssh` adds a key for the run to {path}, which is read-only.",
            "Make it writable with `chmod u+w`, or replace a mounted file with a copy.",
        )


def authorize(where: Layout, public_key: str) -> None:
    command = handoff_socket.command(where).replace('"', '\\"')
    comment = f"ddplaunch:{_machine()}:{where.key}:{where.run}"
    with _editing() as (file, lacking):
        text = file.read()
        line = f'restrict,command="{command}" {public_key} {comment}'
        try:
            _rewrite(file, text, with_line(text, line, lacking))
        except OSError:
            file.truncate(len(text))
            raise


def revoke(key: str) -> None:
    """Remove the lines of relays that have ended here. With a shared home, the others' must stay.

    A reboot renames the machine, but not the node's `key`.
    """

    def is_stale(machine: str, where: Layout) -> bool:
        is_here = where.key == key or machine == _machine()
        return is_here and handoff_socket.relay_pid(where) in (None, os.getpid())

    with suppress(OSError, KeyError, Refusal):  # The key opens nothing now, and we try again later.
        with open(_path(), "rb") as unlocked:
            text = unlocked.read()
        if without(text, is_stale)[0] == text:
            return
        with _editing() as (file, _):
            text = file.read()
            rest, lacking = without(text, is_stale)
            _rewrite(file, text, rest)
            if lacking:
                os.unlink(os.path.realpath(_path()))
        if lacking == NO_FOLDER:
            os.rmdir(os.path.dirname(_path()))


def _path() -> str:
    """sshd goes by the account's home, whatever HOME has been set to."""
    return os.path.join(pwd.getpwuid(os.getuid()).pw_dir, ".ssh/authorized_keys")


def _machine() -> str:
    return re.sub(r"\W", "", f"{machine.identity('pid')}_{os.stat('/proc/self/ns/net').st_ino}")


@contextmanager
def _editing() -> Iterator[tuple[BinaryIO, str | None]]:
    """The file, locked, and what was lacking. Edits in place keep its links, owner and mode."""
    path, deadline = _path(), time.monotonic() + 10
    lacking = None
    while time.monotonic() < deadline:
        with suppress(FileExistsError):
            os.mkdir(os.path.dirname(path), 0o700)
            lacking = NO_FOLDER
        if not os.path.exists(path):
            lacking = lacking or NO_FILE
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
            if _lock(file, path):
                yield file, lacking
                return
        time.sleep(0.01)
    raise Refusal(f"Another program has kept {path} locked for 10 s.", "End it, then retry.")


def _lock(file: BinaryIO, path: str) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(file.fileno()), os.stat(path))
    except (BlockingIOError, FileNotFoundError):
        return False


def _rewrite(file: BinaryIO, old: bytes, new: bytes) -> None:
    """Write only from the first difference on, so the keys before ours are never at risk."""
    same = file.seek(len(os.path.commonprefix([old, new])))  # noqa: RUF071
    while same < len(new):
        same += file.write(new[same:])
    file.truncate(len(new))
    os.fsync(file.fileno())
