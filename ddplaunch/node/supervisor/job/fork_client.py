"""The supervisor's side of a warm start: keeps a fork server. See in_job/fork_server.py.

Whatever goes wrong here costs only time: the process is then started cold.
"""

from __future__ import annotations

import asyncio
import marshal
import os
import signal
import socket
from contextlib import suppress
from typing import Callable

from ...core.entries import notice
from ...core.plan import Warm
from ...system import sockets
from ...system.condition import Condition
from ..context import Context
from ..output_pump import Source
from .children import Children, Command

IMPORT_TIMEOUT = 120.0  # Two tries must fit into the time that other nodes wait for this one.
FORK_TIMEOUT = 30.0
_HOOK_VARIABLES = ("PYTHONPATH", "DDPLAUNCH_HOOK")  # The fork server has its hook already.
_BROKEN = (OSError, asyncio.TimeoutError)


class ForkClient:
    def __init__(self, context: Context, children: Children, changed: Condition) -> None:
        self._context = context
        self._children = children
        self._pump = children.pump
        self._changed = changed
        # In a cold start it forks only torchrun, so that a restart need not wait for that import.
        torch_alone: Warm = {"modules": ["torch"], "sources": []}
        self._forks_ranks = bool(context.plan["warm"])
        forks_torchrun = context.job["restarts"] and not context.job["has_script"]
        self._wanted = context.plan["warm"] or (torch_alone if forks_torchrun else None)
        self._pid: int | None = None
        self._channel: socket.socket | None = None  # Once it is ready to fork.
        self._importing: asyncio.Task[None] | None = None
        self._import_output = {"stderr": Source("torchrun", 0)}

    @property
    def _variables(self) -> dict[str, str]:
        context = self._context
        has_several = context.job["peers"][context.plan["index"]]["procs"] > 1
        threads = {"OMP_NUM_THREADS": "1"} if has_several else {}  # As torchrun.
        return {**threads, **context.variables}

    def prepare(self) -> None:
        """Start a fork server, unless there is one or this node starts cold."""
        if self._wanted and not self._channel and self.is_settled:
            self._importing = asyncio.ensure_future(self._import())
            self._importing.add_done_callback(lambda _: self._changed.notify())

    @property
    def is_settled(self) -> bool:
        return not self._importing or self._importing.done()

    def retire(self) -> None:
        self._wanted = None
        if self._importing and self._importing is not asyncio.current_task():
            self._importing.cancel()
        self._kill()

    def _kill(self) -> None:
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            self._children.permanent.discard(self._pid)

    async def fork(
        self, command: Command, on_exit: Callable[[int], None], is_due: Callable[[], bool]
    ) -> int | None:
        """Like `Children.start`, for torchrun or a worker. None if nothing was started."""
        is_rank = "DDPLAUNCH_HOOK" in command.variables
        if not (self._wanted and self._channel) or (is_rank and not self._forks_ranks):
            return None
        ours, theirs = socket.socketpair()
        with ours, suppress(*_BROKEN):
            with theirs:
                descriptors = [theirs.fileno(), command.stdout, command.stderr]
                sockets.send_descriptors(self._channel, b"f", descriptors)
            answer = await asyncio.wait_for(_ask(ours, self._request(command)), FORK_TIMEOUT)
            if not answer.isdigit():
                self._go_cold(answer)
            elif is_due():
                self._repeat_import_output(command)
                ours.sendall(_frame("go"))
                self._children.watch(int(answer), on_exit)
                return int(answer)
            return None
        self._go_cold("the process that had imported torch stopped answering")
        return None

    async def _import(self) -> None:
        warm = self._wanted
        assert warm
        obstacle = await self._try_import(warm)
        if obstacle and len(warm["modules"]) > 1:  # torch alone may yet be fit to fork.
            self._kill()
            await self._changed.until(lambda: not self._pid, FORK_TIMEOUT)
            self._wanted = warm = {**warm, "modules": warm["modules"][:1]}
            obstacle = await self._try_import(warm)
        if obstacle:
            self._go_cold(obstacle)

    async def _try_import(self, warm: Warm) -> str:
        """Returns the obstacle, if there is one."""
        program = self._context.plan["program"][1:] if self._forks_ranks else ["-c", ""]
        words = [os.fsencode(word) for word in program]
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                await self._start(theirs)
            obstacle = await asyncio.wait_for(_ask(ours, words, warm), IMPORT_TIMEOUT)
        except asyncio.TimeoutError:
            obstacle = f"importing torch took over {IMPORT_TIMEOUT:.0f} s"
        except OSError:
            self._pump.flush()
            last = (
                self._import_output["stderr"]
                .tail.decode(errors="replace")
                .strip()
                .rpartition("\n")[2]
            )
            obstacle = f"python ended before it had imported torch{last and f' ({last})'}"
        if obstacle:
            ours.close()
        else:
            self._pump.flush()
            self._channel = ours
        return obstacle

    async def _start(self, channel: socket.socket) -> None:
        context, scratch = self._context, self._children.scratch
        await asyncio.get_running_loop().run_in_executor(None, scratch.renew)
        variables = {**scratch.hooked(self._variables), "DDPLAUNCH_WARM": "stdin"}
        self._import_output = {stream: Source("torchrun", 0) for stream in ("stdout", "stderr")}
        stdout, stderr = (
            self._pump.pipe(source, name) for name, source in self._import_output.items()
        )
        argv = [context.plan["python"], "-c", ""]
        command = Command(
            argv, variables, context.session.workdir, stdout, stderr, channel.fileno()
        )
        try:
            self._pid = self._children.start(command, self._exited)
            self._children.permanent.add(self._pid)
        finally:
            os.close(stdout)
            os.close(stderr)

    def _exited(self, code: int) -> None:
        if self._channel:
            self._channel.close()
        self._pid = self._channel = None
        self._changed.notify()

    def _request(self, command: Command) -> dict[str, object]:
        """Only the variables that differ, since a wrapper or an import may have set others."""
        request: dict[str, object] = {"folder": os.fsencode(command.folder)}
        arguments = command.argv[2:]  # After `python -m`.
        if ticket := command.variables.get("DDPLAUNCH_HOOK"):
            arguments = command.argv[len(self._context.plan["program"]) :]
            before, after = self._variables, command.variables
            request["ticket"] = ticket
            request["changes"] = {
                os.fsencode(name): os.fsencode(after[name]) if name in after else None
                for name in {*before, *after}.difference(_HOOK_VARIABLES)
                if before.get(name) != after.get(name)
            }
        else:
            ours = ("DDPLAUNCH_STORE", "DDPLAUNCH_SHIM")
            request["changes"] = {name.encode(): command.variables[name].encode() for name in ours}
        return {**request, "arguments": [os.fsencode(argument) for argument in arguments]}

    def _repeat_import_output(self, command: Command) -> None:
        """A cold process would itself have printed the warnings of the import."""
        os.write(command.stdout, self._import_output["stdout"].tail)
        os.write(command.stderr, self._import_output["stderr"].tail)

    def _go_cold(self, reason: str) -> None:
        if self._wanted and self._forks_ranks:
            text = f"Starting cold on {self._context.name}: {reason}."
            self._children.recorder.log(notice(self._context.session.redact(text)))
        self.retire()


def _frame(message: object) -> bytes:
    data = marshal.dumps(message, 2)  # type: ignore[arg-type]  # Any Python 3 reads this version.
    return len(data).to_bytes(4, "big") + data


async def _ask(channel: socket.socket, *messages: object) -> str:
    loop = asyncio.get_running_loop()
    channel.setblocking(False)
    await loop.sock_sendall(channel, b"".join(map(_frame, messages)))
    answer = b""
    while not answer.endswith(b"\n"):
        if not (data := await loop.sock_recv(channel, 4096)):
            raise ConnectionResetError
        answer += data
    return answer.decode().strip()
