"""Many seeded trials from the catalogue of faults. Run it with `scripts/soak`."""

import random
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor

from tests.support.cluster import Cluster
from tests.support.faults import FAULTS, MOMENTS, trial


def attempt(choice):
    try:
        with Cluster() as cluster:
            trial(cluster, **choice)
    except Exception:
        return traceback.format_exc()
    return None


def main(runs=200, seed=1):
    chance = random.Random(seed)
    choices = [
        {
            "fault": chance.choice(FAULTS),
            "moment": chance.choice(MOMENTS),
            "victim": chance.randrange(2),
            "procs": chance.choice([1, 1, 2]),
            "gloo": chance.random() < 0.25,
        }
        for _ in range(runs)
    ]
    failed = 0
    with ProcessPoolExecutor(2) as pool:
        for number, (choice, error) in enumerate(
            zip(choices, pool.map(attempt, choices), strict=True)
        ):
            print(number, choice, f"FAILED\n{error}" if error else "ok", flush=True)
            failed += bool(error)
    print(f"{runs - failed} passed, {failed} failed")
    return failed


if __name__ == "__main__":
    sys.exit(bool(main(*map(int, sys.argv[1:]))))
