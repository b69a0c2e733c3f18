"""What `up` and `check` refuse or warn about. Each check is a pure function of the evidence."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import chain

from ddplaunch.errors import Problem
from ddplaunch.preflight.checks import gpus, infiniband, paths, rendezvous, software, system
from ddplaunch.preflight.checks.evidence import Evidence, Findings, Trial

_CHECKS: dict[str, Callable[[Evidence], Findings]] = {
    "activate": software.activate,
    "workdir": software.workdir,
    "python": software.python,
    "torch": software.torch,
    "script": software.script,
    "versions": software.versions,
    "script-differs": software.script_differs,
    "driver": gpus.driver,
    "gpus": gpus.count,
    "gpu-busy": gpus.busy,
    "cpu-torch": gpus.cpu_torch,
    "interface": lambda evidence: paths.interface(evidence.trial),
    "address-family": paths.address_family,
    "network": lambda evidence: paths.blocked(evidence.trial),
    "mtu": lambda evidence: chain(paths.mtu(evidence.trial), paths.mtu_passed_over(evidence.trial)),
    "port": lambda evidence: rendezvous.port(evidence.trial),
    "c10d": rendezvous.c10d,
    "clock": rendezvous.clock,
    infiniband.NAME: infiniband.fabric,
    "shm": system.shm,
    "disk": system.disk,
    "throwaway-disk": system.throwaway_disk,
    "shared-workdir": system.shared_workdir,
    "open-files": system.open_files,
    "logout": system.logout,
}
NAMES = tuple(_CHECKS)
_ON_OUTCOMES = {"network": paths.blocked, "mtu": paths.mtu, "port": rendezvous.port_blocked}


def run(evidence: Evidence, skip: Collection[str] = ()) -> tuple[Problem, ...]:
    found = (
        replace(problem, check=name)
        for name, check in _CHECKS.items()
        if name not in skip
        for problem in check(evidence)
    )
    return tuple(dict.fromkeys(found))


def paths_failed(trial: Trial, skip: Collection[str]) -> bool:
    return any(any(check(trial)) for name, check in _ON_OUTCOMES.items() if name not in skip)
