"""The job of `check --bandwidth`: all-reduces among all ranks, then between pairs of nodes.

It runs as `python -c SOURCE BACKEND` on torch 1.8 and later. Rank 0 prints the result.
"""

from __future__ import annotations

import sys

if __name__ == "__main__":  # The workdir may have its own `json.py` or `random.py`.
    sys.path[:] = filter(None, sys.path)

import json
import os
import time
from statistics import median, median_high
from typing import Any, Sequence

MARK = "ddplaunch-bandwidth "
SLOW = 0.7  # Of the usual node's speed.
FIRST_SIZE = 1 << 16
LAST_SIZE = {"nccl": 1 << 28, "gloo": 1 << 26}
LONG_ENOUGH = 0.1  # Seconds. An all-reduce this long is bound by bandwidth, not by latency.
REPEAT_FOR = 0.5  # Seconds.


def neighbours(nodes: int) -> list[list[tuple[int, int]]]:
    """Rounds in which each node meets both its neighbours in a ring, one at a time."""
    if nodes < 3:  # With two nodes, there is no telling which is the slow one.
        return []
    ring = [(node, (node + 1) % nodes) for node in range(nodes)]
    closing = [[ring.pop()]] if nodes % 2 else []
    return [ring[0::2], ring[1::2], *closing]


def slow(speeds: Sequence[float]) -> list[int]:
    return [node for node, speed in enumerate(speeds) if speed < SLOW * median_high(speeds)]


def retries(speeds: Sequence[float]) -> list[tuple[int, int]]:
    """Pairs each node that seems slow with a fast one: its neighbours may have been to blame."""
    fastest = sorted(range(len(speeds)), key=lambda node: -speeds[node])
    return list(zip(slow(speeds), fastest))


def bus_bandwidth(size: int, seconds: float, ranks: int) -> float:
    """As nccl-tests defines it: what each link carries, whatever the number of ranks."""
    return size / seconds * 2 * (ranks - 1) / ranks


def main(backend: str) -> None:
    os.environ.update(
        NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,NET", NCCL_DEBUG_FILE="/dev/stdout"
    )
    # Between two nodes a tree sends less than the formula assumes, and so overstates the link.
    os.environ["NCCL_ALGO"] = "Ring"
    import torch
    import torch.distributed as dist

    rank, world, node = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "GROUP_RANK"))
    device = "cpu"
    if backend == "nccl":
        device = "cuda"
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    print("Joining.", flush=True)  # Each line renews the `hang_timeout`.
    dist.init_process_group(backend)

    def highest(values: Sequence[float], group: Any = dist.group.WORLD) -> list[float]:
        """Also waits for the GPU, and for the group's other ranks."""
        tensor = torch.tensor(values, dtype=torch.float32, device=device)
        dist.all_reduce(tensor, dist.ReduceOp.MAX, group)
        return list(tensor.tolist())

    def timed(tensor: Any, group: Any) -> float:
        highest([0], group)
        began = time.perf_counter()
        dist.all_reduce(tensor, group=group)
        if backend == "nccl":
            torch.cuda.synchronize()
        return highest([time.perf_counter() - began], group)[0]

    def measure(group: Any) -> tuple[int, float]:
        """Every rank sees the same times, and so makes the same choices."""
        size = FIRST_SIZE
        while True:
            tensor = torch.zeros(size // 4, dtype=torch.float32, device=device)
            times = [timed(tensor, group) for _ in range(2)]  # The first may have to connect.
            if min(times) > LONG_ENOUGH or size >= LAST_SIZE[backend]:
                break
            size *= 4
        del times[0]
        while len(times) < 3 or (sum(times) < REPEAT_FOR and len(times) < 20):
            times.append(timed(tensor, group))
        print(f"Measured {size} bytes.", flush=True)
        return size, bus_bandwidth(size, median(times), dist.get_world_size(group))

    def compare(pairs: list[tuple[int, int]], best: list[float]) -> list[float]:
        """`best` is each node's speed with the partner that suited it most so far."""
        groups = [dist.new_group([r for r in range(world) if node_of[r] in pair]) for pair in pairs]
        speed = max((measure(g)[1] for g, pair in zip(groups, pairs) if node in pair), default=0)
        return highest([max(old, speed * (other == node)) for other, old in enumerate(best)])

    node_of = [int(index) for index in highest([node * (other == rank) for other in range(world)])]
    size, overall = measure(dist.group.WORLD)
    speeds: list[float] = []
    for pairs in neighbours(max(node_of) + 1):
        speeds = compare(pairs, speeds or [0.0] * (max(node_of) + 1))
    if again := retries(speeds):
        speeds = compare(again, speeds)
    if rank == 0:
        print("\n" + MARK + json.dumps({"size": size, "bus": overall, "nodes": speeds}), flush=True)
    highest([0])
    os._exit(0)  # Some releases hang or abort when they destroy their process groups.


if __name__ == "__main__":
    main(sys.argv[1])
