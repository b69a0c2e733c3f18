"""An attempt of a spec with `launch`: the user's script runs, and each torchrun in it is a stage.

All nodes begin a stage together, and leave it together. See `Progress.step`.
"""

from __future__ import annotations

import os
import signal
import time
from typing import Callable

from ...core import plan
from ...core.entries import notice, warning
from ...core.messages import Progress
from ...core.outcome import End, ended_how
from ...shell.commands import with_programs_of
from ...system import processes
from ...system.condition import Condition
from ..context import Context
from ..output_pump import Source
from . import script_hooks, uncaught
from .attempt import Attempt, Watcher
from .caught import CaughtStage
from .children import COURTESY, Children, Command, shell
from .job_socket import Call, JobSocket
from .redirects import Echoes, Redirects

UNHOOKED_PATIENCE = 30.0
_STREAMS = ("stdout", "stderr")


class LaunchAttempt(Attempt):
    _stage: CaughtStage | None

    def __init__(
        self,
        context: Context,
        lineup: plan.Lineup,
        children: Children,
        changed: Condition,
        watcher: Watcher | None,
    ) -> None:
        super().__init__(context, lineup, children, changed, watcher)
        self._socket = JobSocket(context.token, self._hear)
        self._echoes = Echoes()
        self._output = Source("launch", lineup["attempt"])
        self._output.edit = self._echoes.remove
        self._pipes: set[tuple[int, int]] = set()  # The script's own, by device and inode.
        self._code: int | None = None
        self._step = 0
        self._last_fault: End | None = None  # See `Progress.last_fault`.
        self._finished = self._was_cut_short = False
        self._hooked_at = time.monotonic()  # When last no launcher was without our hook.

    def close(self) -> None:
        super().close()
        self._socket.close()

    @property
    def progress(self) -> Progress:
        progress = super().progress
        progress.update(
            {"finished": self._finished, "step": self._step, "last_fault": self._last_fault}
        )
        progress["program"] = self._stage.program if self._stage else ""
        return progress

    @property
    def activity(self) -> str:
        if not self._stage:
            return "script" if self._busy and self._code is None else ""
        return "waiting" if self._may_reach < self._step else ""

    async def _work(self) -> None:
        self._start_script()
        while stage := await self._next_stage():
            if not await self._run_stage(stage):
                break
        if self._step and not (self._stage or self._faults or self._was_cut_short):
            self._finished = True
            return
        if not (self._step or self._was_cut_short):
            what = f"the script on {self._context.name} ended without starting torchrun"
            self._refuse(
                what, "`launch` must start it on every node. For a plain script, use `run`."
            )
        await self._changed.until(lambda: self._ending)
        await self._stop()

    def _start_script(self) -> None:
        context, children = self._context, self._children
        variables = {
            **context.variables,
            **plan.script_variables(context.job, context.plan, self._lineup),
        }
        variables.setdefault("PYTHONUNBUFFERED", "1")
        variables = with_programs_of(context.plan["python"], context.session, variables)
        argv = [shell(), *plan.worker_command(context.plan, 0, self._lineup["attempt"])[1:]]
        variables = script_hooks.hooked(variables, children.scratch, self._socket.ticket)
        stdout, stderr = (children.pump.pipe(self._output, stream) for stream in _STREAMS)
        self._pipes = {_file(stdout), _file(stderr)}
        try:
            command = Command(argv, variables, context.session.workdir, stdout, stderr)
            children.start(command, self._script_exited)
        except OSError as error:
            self._fail(
                self._fault(f"the script could not start on {context.name}: {error.strerror}")
            )
        finally:
            os.close(stdout)
            os.close(stderr)

    async def _next_stage(self) -> CaughtStage | None:
        def is_due() -> bool:
            return bool(self._stage or self._faults or self._ending)

        await self._changed.until(lambda: is_due() or self._code is not None or self._look())
        # The script may have left torchrun, or the way to it, running in the background.
        await self._children.await_leftovers("the script", (), lambda: is_due() or self._look())
        self._was_cut_short = bool(self._ending)
        return None if self._faults or self._ending else self._stage

    async def _run_stage(self, stage: CaughtStage) -> bool:
        if not (await self._take_step() and await self._renew_scratch()):
            return False
        if self._lineup["members"][0] == self._context.plan["index"]:
            self._announce(stage)
        await stage.run(lambda: self._ending)
        if not stage.finished:
            return False
        stage.end_output()
        if stage.redirects.has_dropped:
            what = "What reads torchrun's output in the script was too slow, and has missed lines."
            self._children.recorder.log(warning(self._context.name, what, "`logs` has them all."))
        await self._changed.until(lambda: stage.redirects.is_closed or self._ending, tick=0.01)
        if not (await self._take_step() and await self._renew_scratch()):
            return False
        await stage.release()
        stage.close()
        self._stage = None
        return True

    async def _take_step(self) -> bool:
        """Wait until every node has come this far."""
        self._step += 1
        self._changed.notify()
        await self._changed.until(lambda: self._ending or self._may_reach >= self._step)
        return not self._ending

    def _announce(self, stage: CaughtStage) -> None:
        job, lineup, log = self._context.job, self._lineup, self._children.recorder.log
        ranks = plan.place(job, lineup, lineup["members"][0]).world_size
        stage_name = f"Stage {self._step // 2 + 1}, {stage.program}"
        ours = f"the cluster's nodes, {ranks} rank{'s' * (ranks > 1)} and rendezvous"
        text = f"{stage_name}: {ours} replace {stage.request['replaced']}."
        log(notice(self._context.session.redact(text)))
        extra = self._context.plan["restart_args"] if lineup["attempt"] and self._step == 1 else []
        if extra and not set(extra) & set(stage.request["command"]):
            what = f"The script was given `restart_args`, but {stage.program} was not."
            log(warning("", what, 'If it needs them, pass "$@" on in the script.'))

    def _hear(self, call: Call) -> None:
        if call.word == "torchrun":
            if self._stage:
                self._stage.torchrun.append(int(call.text))
            return
        context, targets = self._context, dict(zip(_STREAMS, call.descriptors[1:]))
        for stream in [s for s in targets if self._stage or _file(targets[s]) in self._pipes]:
            os.close(targets.pop(stream))
        if self._stage:
            os.close(call.descriptors[0])
            what = f"the script on {context.name} started a second torchrun beside the first"
            self._refuse(what, "Each takes the whole cluster. Run them one after the other.")
            return
        redirects = Redirects(targets, self._echoes)
        stage = self._stage = CaughtStage(
            context, self._lineup, self._children, self._changed, call, redirects
        )
        if not stage.request["command"]:
            what = f"the script on {context.name} launches a Python function, not a command"
            self._refuse(what, "Put that function in a file, and name the file in `run`.")
        elif stage.has_other_gpus:
            gpus = stage.request["gpus"]
            what = f"the script on {context.name} gives its {len(stage.ranks)} ranks GPU {gpus}"
            self._refuse(what, f"Set `gpus: [{gpus}]`, or drop CUDA_VISIBLE_DEVICES from it.")
        self._changed.notify()

    def _look(self) -> bool:
        """Whether ranks are running that are not ours."""
        name, scratch = self._context.name, self._children.scratch.folder
        pids = [process.pid for process in self._children.leftovers()]
        if command := uncaught.worker(pids, scratch, self._context.job["run"]):
            what = f"the script on {name} started a launcher that ddplaunch cannot take over"
            line = self._context.session.redact(uncaught.run_line(command))
            self._refuse(what, f"Each node would train alone. Write `run: {line}` for `launch`.")
        elif not uncaught.unhooked_launcher(pids, scratch):
            self._hooked_at = time.monotonic()
        elif time.monotonic() - self._hooked_at > UNHOOKED_PATIENCE:
            self._hooked_at = float("inf")
            what = (
                "The script's torchrun lacks our entry in PYTHONPATH, and waits for its own nodes."
            )
            fix = "Run the script with bash, and set PYTHONPATH on a line of its own."
            self._children.recorder.log(warning(name, what, fix))
        return bool(command)

    async def _stop(self) -> None:
        """The script ends before its torchrun does, so that it cannot go on to its next line."""

        async def wait(condition: Callable[[], object], timeout: float) -> None:
            await self._changed.until(lambda: self._is_killing() or condition(), timeout, 0.02)

        if stage := self._stage:
            stage.admitting = False
            await stage.stop(self._is_killing)
            stage.end_output()
            await wait(lambda: stage.redirects.is_closed, 2)
        targets = _ancestry(stage.launcher) if stage else self._children.leftovers()
        processes.send(targets, signal.SIGTERM)
        await wait(lambda: not any(map(processes.alive, targets)), self._context.timing.grace)
        await wait(lambda: not self._children.leftovers(self._torchrun), COURTESY)  # For a `tee`.

    def _how_it_ended(self) -> tuple[float, bool, bool]:
        if self._stage and any(rank.pid for rank in self.ranks):
            return super()._how_it_ended()
        return time.monotonic(), bool(self._stage) or not self._was_cut_short, self._finished

    def _script_exited(self, code: int) -> None:
        self._code = code
        if code and not self._ending:
            end = self._with_output(f"the script on {self._context.name} {ended_how(code)}")
            end["code"] = code
            if self._step and not self._stage:
                self._last_fault = end
            else:
                self._fail(end)
        self._changed.notify()

    def _refuse(self, what: str, fix: str) -> None:
        self._fail({**self._with_output(what), "fix": fix})

    def _with_output(self, message: str) -> End:
        self._children.pump.flush(self._output)
        tail = self._context.session.redact(self._output.tail.decode(errors="replace"))
        return {**self._fault(message), "tail": tail}


def _file(descriptor: int) -> tuple[int, int]:
    found = os.fstat(descriptor)
    return found.st_dev, found.st_ino


def _ancestry(process: processes.Process | None) -> list[processes.Identity]:
    """From our own child down to `process`."""
    line = []
    process = process and processes.look_up(process.identity.pid)
    while process and process.identity.pid != os.getpid():
        line.append(process.identity)
        process = processes.look_up(process.parent)
    return line[::-1] if process else []
