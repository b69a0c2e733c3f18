"""Runs the spec's `on_exit`."""

from __future__ import annotations

import os
from typing import Callable

from ...core import outcome
from ...core.entries import notice
from ...core.outcome import Verdict
from ...core.timing import ON_EXIT_TIMEOUT
from ...state import queue
from ...system.condition import Condition
from ..context import Context
from ..output_pump import Source
from .children import Children, Command, shell


async def run(
    context: Context, verdict: Verdict, children: Children, killed: Callable[[], bool]
) -> None:
    argv = [shell(), "-c", context.job["on_exit"] or ""]
    output = children.pump.pipe(Source("on_exit", verdict["attempts"] - 1), "stdout")
    command = Command(argv, _variables(context, verdict), context.session.workdir, output, output)
    codes: list[int] = []
    try:
        children.start(command, codes.append)
    except OSError as error:
        children.recorder.log(notice(f"`on_exit` could not start: {error.strerror}."))
        return
    finally:
        os.close(output)
    await Condition().until(lambda: codes or killed(), ON_EXIT_TIMEOUT, tick=0.05)
    children.pump.flush()
    if not codes:
        children.recorder.log(notice("`on_exit` was ended before it had finished."))
    elif codes[0]:
        children.recorder.log(notice(f"`on_exit` failed with exit code {codes[0]}."))
    else:
        await children.await_leftovers("`on_exit`", (), killed)
    await children.sweep()


def _variables(context: Context, verdict: Verdict) -> dict[str, str]:
    culprit = verdict["failure"]["culprit"] if verdict["failure"] else None
    rank = culprit["rank"] if culprit else None
    return {
        **context.variables,
        "DDPLAUNCH_NAME": context.job["name"],
        "DDPLAUNCH_STATE": verdict["state"],
        "DDPLAUNCH_EXIT_CODE": str(outcome.EXIT_CODES[verdict["state"]]),
        "DDPLAUNCH_VERDICT": outcome.summarise(verdict).replace("\0", ""),
        "DDPLAUNCH_REPLACED": "1" if verdict["note"] == outcome.REPLACED else "",
        "DDPLAUNCH_QUEUED": str(queue.count_waiting()),
        "DDPLAUNCH_OTHERS": str(queue.count_others(context.job["run"])),
        "DDPLAUNCH_ATTEMPTS": str(verdict["attempts"]),
        "DDPLAUNCH_FAILED_NODE": culprit["node"] if culprit else "",
        "DDPLAUNCH_FAILED_RANK": "" if rank is None else str(rank),
    }
