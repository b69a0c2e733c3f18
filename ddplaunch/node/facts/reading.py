"""Reads small files, and sets a time limit on programs and disks that may hang."""

from __future__ import annotations

import os
import signal
import subprocess
import threading
from contextlib import suppress
from typing import Callable, NamedTuple, TypeVar

T = TypeVar("T")


class Result(NamedTuple):
    status: int | None  # None if the program did not start, or did not end in time.
    stdout: str
    stderr: str


def read(*path: str) -> str:
    """A file's text, or nothing: sysfs fails a read whose answer it does not know."""
    try:
        with open(os.path.join(*path), errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""


def entries(*path: str) -> list[str]:
    try:
        return sorted(os.listdir(os.path.join(*path)))
    except OSError:
        return []


def in_background(work: Callable[[], T]) -> Callable[[float], T | None]:
    """Returns a function that waits so long for the result: None if `work` failed or is stuck."""
    results: list[T] = []
    thread = threading.Thread(target=lambda: results.append(work()), daemon=True)
    thread.start()

    def wait(timeout: float) -> T | None:
        thread.join(timeout)
        return results[0] if results else None

    return wait


def run_program(
    command: list[str],
    variables: dict[str, str],
    timeout: float,
    stdin: str = "",
    folder: str | None = None,
) -> Result:
    try:
        process = subprocess.Popen(
            command,
            env=variables,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        return Result(None, "", f"{error.strerror}.")
    try:
        stdout, stderr = process.communicate(stdin, timeout)
    except subprocess.TimeoutExpired:
        return Result(None, "", f"No answer in {timeout:g} s.")
    finally:
        if process.returncode is None:
            # A process that is stuck in a broken driver survives SIGKILL, so wait only briefly.
            with suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGKILL)
                process.communicate(timeout=0.5)
    return Result(process.returncode, stdout, stderr)
