"""Many seeded trials from the catalogue of faults. Run it with `scripts/soak`."""

import random
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor

from tests.support.cluster import Cluster
from tests.support.faults import FAULTS, MOMENTS, trial
from tests.support.recovery import RECOVERIES, recovery_trial
from tests.support.summing_job import LAYOUTS, SAVE_EVERY, STEP_SECONDS

AT_ONCE = 3  # A trial mostly waits.


def choose(chance):
    choice = {"fault": chance.choice([*FAULTS, *RECOVERIES]), "victim": chance.randrange(2)}
    if choice["fault"] in RECOVERIES:
        return choice | {
            "layout": chance.choice(LAYOUTS),
            "delay": round(chance.uniform(0, 2 * SAVE_EVERY * STEP_SECONDS), 2),
            "start": chance.choice(["cold", "warm", "warm"]),
        }
    return choice | {
        "moment": chance.choice(MOMENTS),
        "procs": chance.choice([1, 1, 2]),
        "gloo": chance.random() < 0.25,
    }


def attempt(choice):
    try:
        with Cluster() as cluster:
            (recovery_trial if choice["fault"] in RECOVERIES else trial)(cluster, **choice)
    except Exception:
        return traceback.format_exc()
    return None


def main(runs=200, seed=1):
    chance = random.Random(seed)
    choices = [choose(chance) for _ in range(runs)]
    failed = 0
    with ProcessPoolExecutor(AT_ONCE) as pool:
        for number, (choice, error) in enumerate(
            zip(choices, pool.map(attempt, choices), strict=True)
        ):
            print(number, choice, f"FAILED\n{error}" if error else "ok", flush=True)
            failed += bool(error)
    print(f"{runs - failed} passed, {failed} failed")
    return failed


if __name__ == "__main__":
    sys.exit(bool(main(*map(int, sys.argv[1:]))))
