"""A second of the ranks' stacks, for `stacks --sample`."""

from __future__ import annotations

import asyncio
import os
import random
import time
from collections import Counter
from typing import Sequence

from ...state.control import Samples
from .rank import Rank

WINDOW = 1.0
MOST_PER_SECOND = 50
SHARE = 0.0075  # Of the node's cores.


async def sample(ranks: Sequence[Rank]) -> list[Samples]:
    counts: dict[int, Counter[str]] = {rank.rank: Counter() for rank in ranks}

    def read() -> None:
        deadline, budget = time.monotonic() + WINDOW, SHARE * len(os.sched_getaffinity(0))
        while (left := deadline - time.monotonic()) > 0:
            began = time.thread_time()
            for rank in ranks:
                counts[rank.rank].update(filter(None, [rank.read_stack()]))
            pause = max(1 / MOST_PER_SECOND, (time.thread_time() - began) / min(budget, 0.25))
            time.sleep(min(pause * random.uniform(0.5, 1.5), left))  # Not in time with the steps.

    # A rank that is stuck in the kernel can block a read.
    await asyncio.wait([asyncio.get_running_loop().run_in_executor(None, read)], timeout=2 * WINDOW)
    return [{"rank": rank, "dumps": dict(dumps)} for rank, dumps in counts.items()]
