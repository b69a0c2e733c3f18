"""A cheap job for two ranks, whose "weights" show any lost, repeated or mismatched step.

It saves in the layout that its argument names, trusts whatever it finds saved, and runs until the
file `finish` appears. If `tear` appears, the rank is killed halfway through its next save.
"""

import itertools
import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

LAYOUTS = ("in-place", "shards")
SAVE_EVERY, STEP_SECONDS = 20, 0.05
PRIME = 2**31 - 1
OUT = Path("out")


def share(weights, step, rank):
    return [(weight * (rank + 2) + step) % PRIME for weight in weights]


def checksum(weights):
    return weights[0] * PRIME + weights[1]


def undisturbed(steps):
    weights = [1, 2]
    for step in range(steps):
        shares = zip(share(weights, step, 0), share(weights, step, 1), strict=True)
        weights = [sum(pair) % PRIME for pair in shares]
    return checksum(weights)


def write(path, value, may_tear=True):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(value)
    if may_tear and os.path.exists("tear"):
        os.unlink("tear")
        path.write_text(text[: len(text) // 2])
        os.kill(os.getpid(), signal.SIGKILL)
    path.write_text(text)


def save(layout, rank, steps, weights):
    if layout == "shards":
        write(OUT / f"{steps:06}/shard{rank}", weights[rank])
        if rank == 0:
            for old in sorted(OUT.iterdir())[:-2]:
                shutil.rmtree(old)
    elif rank == 0:
        write(OUT / "steps", steps, may_tear=False)
        write(OUT / "weights", weights)


def load(layout):
    if not any(OUT.glob("*")):
        return 0, [1, 2]
    if layout == "shards":
        last = max(OUT.iterdir())
        return int(last.name), [int((last / f"shard{rank}").read_text()) for rank in (0, 1)]
    return int((OUT / "steps").read_text()), json.loads((OUT / "weights").read_text())


def main(layout):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    who = f"attempt {os.environ['TORCHELASTIC_RESTART_COUNT']} rank {rank}"
    first, weights = load(layout)
    for step in itertools.count(first):
        print(f"{who} pid {os.getpid()} is at step {step}")
        total = torch.tensor([*share(weights, step, rank), os.path.exists("finish")])
        dist.all_reduce(total)
        *weights, finished = (total % PRIME).tolist()
        if finished:
            break
        if (step + 1) % SAVE_EVERY == 0:
            save(layout, rank, step + 1, weights)
        time.sleep(STEP_SECONDS)
    print(f"{who} ends with weights {checksum(weights)}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
