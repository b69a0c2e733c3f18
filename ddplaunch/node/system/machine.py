"""Tells machines apart, even those with one hostname and one address."""

from __future__ import annotations

import os


def identity(namespace: str | None = None) -> str:
    """Equal only on one machine until it reboots, and within one "pid" or "net" namespace if given.

    The journals of running jobs hold this text, so its form must not change.
    """
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            boot = file.read().strip()
    except OSError:  # Some sandboxes hide it.
        boot = ""
    return f"{boot} {os.readlink(f'/proc/self/ns/{namespace}')}" if namespace else boot
