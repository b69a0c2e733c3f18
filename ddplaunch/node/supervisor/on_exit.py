"""`on_exit`, and who runs it when the head cannot."""

from __future__ import annotations

import asyncio
import os
from contextlib import suppress
from typing import Callable

from ..core import outcome
from ..core.outcome import Verdict
from ..core.plan import Job
from ..rpc.connection import BROKEN
from ..system.condition import Condition
from . import link
from .children import Children, Command
from .context import Context
from .output_pump import OutputPump, Source

TIMEOUT = 3600.0
ELECTORS = 8


def electors(job: Job, lost: list[int]) -> list[int]:
    return [index for index in range(1, len(job["peers"])) if index not in lost][:ELECTORS]


def inherits(job: Job, lost: list[int], me: int, answers: dict[int, bool]) -> bool:
    """Whether node `me` stands in for the head. `answers` tells who else has lost the head too.

    It may be we who are cut off, while the job goes on. `on_exit` can mean "delete the cluster", so
    it runs only if the job cannot go on without the nodes that have lost the head.
    """
    orphans = {me, *(index for index, orphaned in answers.items() if orphaned)}
    dispensable = (
        len(job["peers"]) - len(lost) - (job["min_nodes"] if job["restarts"] else job["nodes"])
    )
    return (
        all(answers.values())
        and me == min(orphans)
        and len(orphans) > len(electors(job, lost)) / 2
        and (len(orphans) > dispensable or len(orphans) == ELECTORS)
    )


async def call_the_roll(context: Context, lost: list[int]) -> bool:
    me, answers = context.plan["index"], {}

    async def call(index: int) -> None:
        with suppress(*BROKEN, IndexError):
            line = await link.dial(context, index)
            try:
                answers[index] = (await line.receive(context.overdue))[0]["orphaned"]
            finally:
                line.close()

    if me not in electors(context.job, lost):
        return False
    others = [index for index in electors(context.job, lost) if index != me]
    await asyncio.gather(*map(call, others))
    if answers:  # The others notice within a beat of us, and must still find us here.
        await asyncio.sleep(context.overdue + 1)
    return inherits(context.job, lost, me, answers)


async def run_on_exit(
    context: Context,
    verdict: Verdict,
    children: Children,
    pump: OutputPump,
    killed: Callable[[], bool],
) -> str | None:
    """Returns what went wrong, if anything."""
    culprit = verdict["failure"]["culprit"] if verdict["failure"] else None
    variables = {
        **context.variables,
        "DDPLAUNCH_NAME": context.job["name"],
        "DDPLAUNCH_STATE": verdict["state"],
        "DDPLAUNCH_EXIT_CODE": str(outcome.EXIT_CODES[verdict["state"]]),
        "DDPLAUNCH_VERDICT": outcome.summarise(verdict).replace("\0", ""),
        "DDPLAUNCH_REPLACED": "1" if verdict["note"] == outcome.REPLACED else "",
        "DDPLAUNCH_ATTEMPTS": str(verdict["attempts"]),
        "DDPLAUNCH_FAILED_NODE": culprit["node"] if culprit else "",
        "DDPLAUNCH_FAILED_RANK": ""
        if not culprit or culprit["rank"] is None
        else str(culprit["rank"]),
    }
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    codes: list[int] = []
    output = pump.pipe(Source("on_exit", verdict["attempts"] - 1), "stdout")
    argv = [shell, "-c", context.job["on_exit"] or ""]
    try:
        await children.start(
            Command(argv, variables, context.session.workdir, output, output), codes.append
        )
    except OSError as error:
        return f"`on_exit` could not start: {error.strerror}."
    finally:
        os.close(output)
    await Condition().until(lambda: codes or killed(), TIMEOUT, tick=0.05)
    if not codes:
        return "`on_exit` was ended before it had finished."
    return f"`on_exit` failed with exit code {codes[0]}." if codes[0] else None
