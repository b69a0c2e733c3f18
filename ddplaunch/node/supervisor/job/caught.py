"""A stage of a `launch` script: a launcher that `in_job/catch.py` has caught, and its ranks."""

from __future__ import annotations

import asyncio
import json
import os
import signal
from contextlib import suppress
from functools import partial
from typing import TypedDict

from ...core import plan
from ...shell.limits import Limits
from ...system import processes, sockets
from ...system.condition import Condition
from ..context import Context
from .children import UNKILLABLE, Children, Command
from .job_socket import Call
from .rank import Rank
from .redirects import Redirects
from .stage import Stage


class Request(TypedDict):
    pid: int
    command: list[str]  # Empty for a Python function.
    is_python: bool
    torch: list[int]
    folder: str
    limits: str
    cpus: list[int]
    gpus: str | None  # CUDA_VISIBLE_DEVICES.
    replaced: str  # The launcher's own settings, which give way to ours.


class CaughtStage(Stage):
    def __init__(
        self,
        context: Context,
        lineup: plan.Lineup,
        children: Children,
        changed: Condition,
        call: Call,
        redirects: Redirects,
    ) -> None:
        self.request: Request = json.loads(call.text)
        node = context.plan.copy()
        node["torch"], node["is_python"] = self.request["torch"], self.request["is_python"]
        super().__init__(context, node, lineup, children, changed)
        self.launcher = processes.look_up(self.request["pid"])
        self.redirects = redirects
        self._connection, self._stdin = call.connection, call.descriptors[0]
        for rank in self.ranks:
            rank.output.edit = partial(redirects.copy, rank.rank)

    @property
    def program(self) -> str:
        """The name of the script or module."""
        words = self.request["command"][self.request["is_python"] :]
        name = next((word for word in words if not word.startswith("-")), "")
        return self._context.session.redact(os.path.basename(name))

    @property
    def has_other_gpus(self) -> bool:
        """Whether the script's own choice is too few for the ranks, or not the locked ones."""
        ours = self._context.variables.get("CUDA_VISIBLE_DEVICES")
        needed = min(len(self.ranks), self._node["gpus"])
        if not (needed and self.request["gpus"]):
            return False
        used = self.request["gpus"].replace(" ", "").split(",")[:needed]
        return len(used) < needed or bool(ours and not set(used) <= set(ours.split(",")))

    def close(self) -> None:
        super().close()
        os.close(self._stdin)

    def end_output(self) -> None:
        self._pump.flush()
        self.redirects.close()

    async def release(self) -> None:
        """Let the script go on. The next stage's torchrun will take this one's port."""
        tree = [found for pid in self.torchrun for found in processes.descendants(pid)]
        tree += filter(None, map(processes.identify, self.torchrun))
        processes.send(tree[::-1], signal.SIGKILL)
        await Condition().until(lambda: not any(map(processes.alive, tree)), UNKILLABLE, 0.005)
        with suppress(OSError):
            self._connection.send(b"succeeded\n")
        self._connection.close()

    def _look(self) -> None:
        name = self._context.name
        if not (self.launcher and processes.alive(self.launcher.identity)):
            self._fail(f"the script's torchrun on {name} was ended before its ranks")
        elif not all(map(processes.look_up, self.torchrun)):
            self._fail(f"torchrun on {name} has ended")

    async def _start_torchrun(self) -> None:
        order = {"arguments": self._torchrun_command[2:], "variables": self._torchrun_variables}
        output = self._pump.pipe(self._torchrun_output, "stderr")
        with suppress(OSError):  # `_look` will find that the launcher has gone.
            self._connection.setblocking(False)
            sockets.send_descriptors(self._connection, b"f", [output])
            line = json.dumps(order).encode() + b"\n"
            await asyncio.get_running_loop().sock_sendall(self._connection, line)
        os.close(output)

    async def _start_worker(self, rank: Rank, variables: dict[str, str]) -> int | None:
        request, number = self.request, str(rank.local_rank)
        command = Command(
            [word.replace("${local_rank}", number) for word in request["command"]],
            self._children.scratch.hooked(variables),
            request["folder"],
            stdin=self._stdin,
            limits=Limits(request["limits"], tuple(request["cpus"])),
        )
        return await self._start(rank.output, command, self._on_exit_of(rank))
