"""What `up` and `check` refuse or warn about. Each check is a pure function of the evidence."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import chain

from ddplaunch.errors import Problem
from ddplaunch.preflight.checks import (
    gpus,
    infiniband,
    own_launcher,
    paths,
    rendezvous,
    sockets,
    software,
    system,
)
from ddplaunch.preflight.checks.evidence import Evidence, Findings, Probed

_CHECKS: dict[str, Callable[[Evidence], Findings]] = {
    "activate": software.activate,
    "workdir": software.workdir,
    "python": software.python,
    "torch": software.torch,
    "script": software.script,
    "own-launcher": own_launcher.check,
    "versions": software.versions,
    "script-differs": software.script_differs,
    "driver": gpus.driver,
    "gpus": gpus.count,
    "gpu-busy": gpus.busy,
    "cpu-torch": gpus.cpu_torch,
    "interface": lambda evidence: chain(paths.interface(evidence.probed), sockets.check(evidence)),
    "address-family": paths.address_family,
    "network": lambda evidence: paths.blocked(evidence.probed),
    "mtu": lambda evidence: chain(
        paths.mtu(evidence.probed), paths.mtu_passed_over(evidence.probed)
    ),
    "port": lambda evidence: rendezvous.port(evidence.probed),
    "c10d": rendezvous.c10d,
    "clock": rendezvous.clock,
    infiniband.NAME: infiniband.check,
    "shm": system.shm,
    "disk": system.disk,
    "throwaway-disk": system.throwaway_disk,
    "shared-workdir": system.shared_workdir,
    "open-files": system.open_files,
    "logout": system.logout,
}
NAMES = tuple(_CHECKS)
_PATH_CHECKS = {"network": paths.blocked, "mtu": paths.mtu, "port": rendezvous.port_blocked}


def run(evidence: Evidence, skip: Collection[str] = ()) -> tuple[Problem, ...]:
    found = (
        replace(problem, check=name)
        for name, check in _CHECKS.items()
        if name not in skip
        for problem in check(evidence)
    )
    return tuple(dict.fromkeys(found))


def paths_failed(probed: Probed, skip: Collection[str]) -> bool:
    return any(any(check(probed)) for name, check in _PATH_CHECKS.items() if name not in skip)
