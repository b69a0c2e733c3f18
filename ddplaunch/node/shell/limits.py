"""The `umask` and `ulimit` of a login, which a job gets as it would under a typed torchrun."""

from __future__ import annotations

import os
import re
import resource
from contextlib import suppress
from typing import NamedTuple

DUMP = "umask; /bin/cat /proc/self/limits"  # The kernel lists the limits in order of their numbers.
_RAISED = (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK)  # See `processes.detach`.


class Limits(NamedTuple):
    dump: str  # What DUMP printed. If it is empty, nothing is changed.
    cpus: tuple[int, ...] = ()

    def apply(self) -> None:
        if self.cpus:
            with suppress(OSError):
                os.sched_setaffinity(0, self.cpus)
        if umask := re.match("[0-7]+$", self.dump, re.MULTILINE):
            os.umask(int(umask[0], 8))
        rows = re.findall(r"(?m)^Max .*? (\d+|unlimited) +(\d+|unlimited)", self.dump)
        for number, row in enumerate(rows):
            soft, hard = (int(text) if text.isdigit() else resource.RLIM_INFINITY for text in row)
            if number not in _RAISED:
                with suppress(ValueError, OSError):
                    resource.setrlimit(number, (soft, hard))
