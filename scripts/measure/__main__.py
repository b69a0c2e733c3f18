"""ddplaunch beside its peers, as a Markdown table. Run it with `scripts/bench [GROUP...]`."""

import os
import sys
import time
import traceback

from scripts.measure import commands, copying, daily, recovering, sampling, scale, syncing, training
from scripts.measure.table import HEAD, ROUNDS
from tests.support.cluster import unavailable

GROUPS = {
    "start": training.start,
    "failure": training.failure,
    "restart": training.restart,
    "power": recovering.power,
    "lost": recovering.lost,
    "copies": copying.copies,
    "overhead": copying.overhead,
    "logs": training.logs,
    "exec": scale.execute,
    "scale": scale.growth,
    "latency": scale.latency,
    "sync": syncing.sync,
    "commands": commands.commands,
    "daily": daily.daily,
    "sample": sampling.sample,
}


def main(names):
    if unknown := [name for name in names if name not in GROUPS]:
        return f"There is no group named {unknown[0]}. The groups are: {', '.join(GROUPS)}."
    if reason := unavailable():
        return f"Cannot run here: {reason}."
    print(f"Medians of {ROUNDS} runs in turn, unless a row says otherwise.", end=" ")
    print(f"{len(os.sched_getaffinity(0))} cores, at a load of {os.getloadavg()[0]:.1f}.")
    broken = []
    for name in names or GROUPS:
        began = time.monotonic()
        print(f"\n### {name}\n\n{HEAD}", flush=True)
        try:
            for row in GROUPS[name]():
                print(row, flush=True)
        except Exception:
            traceback.print_exc()
            broken.append(name)
        print(f"({name} took {time.monotonic() - began:.0f} s)", file=sys.stderr)
    return f"These groups broke off: {', '.join(broken)}." if broken else None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
