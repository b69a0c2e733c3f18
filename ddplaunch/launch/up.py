"""`up`, `check` and `rerun`: from a spec to a run."""

from __future__ import annotations

import os
import secrets
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial

from ddplaunch.errors import ClusterError, Error, Problem, SpecError
from ddplaunch.events import Listener, Notice, Step, ignore
from ddplaunch.launch import claim, queue, tunnels, warm
from ddplaunch.launch.bandwidth import Bandwidth, measure
from ddplaunch.launch.options import Options
from ddplaunch.launch.plan import Plan, make_plan
from ddplaunch.launch.reach import reach
from ddplaunch.launch.replace import stop_old_runs
from ddplaunch.node.facts import code
from ddplaunch.node.rpc.redaction import redact
from ddplaunch.node.supervisor import start
from ddplaunch.preflight import checks
from ddplaunch.preflight.survey import Facts, Survey, survey
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import Ask, Cluster, each
from ddplaunch.run.handle import Run
from ddplaunch.run.identity import labels, owner
from ddplaunch.run.record import drift
from ddplaunch.run.record.folder import LaunchDetails, Record, find_record, new_run_id, own_records
from ddplaunch.run.search import NoRun
from ddplaunch.spec import variables
from ddplaunch.spec.resolved import Spec
from ddplaunch.spec.run_id import with_run_id
from ddplaunch.spec.secrets import conceal, concealed_names, reveal
from ddplaunch.spec.select import without
from ddplaunch.workdir.setup import run_setup
from ddplaunch.workdir.sync.data import find_data
from ddplaunch.workdir.sync.push import push
from ddplaunch.workdir.sync.scan import Scan, scans

_DEFAULTS = Options()


@dataclass(frozen=True)
class Checked:
    plan: Plan
    survey: Survey
    problems: tuple[Problem, ...]
    bandwidth: Bandwidth | None = None

    @property
    def passed(self) -> bool:
        return all(problem.warning for problem in self.problems)


def up(
    spec: Spec,
    options: Options = _DEFAULTS,
    *,
    listener: Listener = ignore,
    ask: Ask | None = None,
) -> Run:
    """Start the job on every node, and return as soon as it no longer depends on us."""
    return _launch(spec, options, Cluster(listener, ask), None)


def rerun(
    spec: Spec,
    run: str | None = None,
    options: Options = _DEFAULTS,
    *,
    listener: Listener = ignore,
    ask: Ask | None = None,
) -> Run:
    """Launch what a record holds, after saying what has changed since."""
    launched = (record for record in own_records(spec) if record.launch)
    record = find_record(spec, run) if run else next(launched, None)
    if not record or not record.launch:
        what = f"There is no record here of the launch of {f'run {run}' if run else spec.name}."
        raise NoRun(Problem("", what, "Use `rerun` on the machine that launched it, or `up`."))
    recorded = reveal(record.spec, record.launch.concealed)
    listener(Notice(f"Running {record.id} again."))
    return _launch(recorded, options, Cluster(listener, ask), record.launch)


def check(
    spec: Spec,
    skip_checks: Collection[str] = (),
    *,
    bandwidth: bool = False,
    listener: Listener = ignore,
    ask: Ask | None = None,
) -> Checked:
    """What `up` would find, and the plan that it would follow. Changes nothing on a node.

    With `bandwidth`, a cluster that passes also runs an all-reduce.
    """
    _refuse_unknown_checks(skip_checks)
    prepared = not _DEFAULTS.prepares(spec)
    if spec.sync and not os.path.isdir(spec.sync.source):
        raise SpecError(Problem(spec.sync.source, "There is no such folder.", "Correct `sync`."))
    find_data(spec)
    with Cluster(listener, ask) as cluster:
        spec, agents = reach(cluster, with_run_id(spec, "RUN"), variables.secrets(spec, os.environ))
        held = [holder.problem for holder in claim.holders(spec, agents, prepared, listener)]
        found = _inspect(cluster, spec, agents, prepared, skip_checks)
        _, plan = _plan(cluster, spec, agents, "RUN", found)
        checked = Checked(plan, found, (*held, *found.problems))
        if not (bandwidth and checked.passed):
            return checked
        for agent in agents:
            cluster.dismiss(agent)
        options = Options(skip_checks=skip_checks)
        launch = partial(_launch, options=options, cluster=cluster, before=None)
        measured, problems = measure(spec, found, cluster, launch)
    return Checked(plan, found, (*checked.problems, *problems), measured)


def _launch(spec: Spec, options: Options, cluster: Cluster, before: LaunchDetails | None) -> Run:
    if not spec.words:
        fix = "Add one, such as `run: train.py`, or `launch: bash train.sh`."
        raise SpecError(Problem("", "The spec has no `run`.", fix))
    if options.queue and options.replace:
        raise SpecError(
            Problem("--queue", "It waits for the run that `--replace` stops.", "Drop one.")
        )
    _refuse_unknown_checks(options.skip_checks)
    listener, run = cluster.listener, new_run_id()
    forwarded = variables.secrets(spec, os.environ)
    if forwarded:
        listener(Notice(f"Forwarding {', '.join(forwarded)}."))
    with ExitStack() as undo:
        undo.enter_context(cluster)
        scan, data = scans(spec)
        written = spec  # For the record: a rerun gets an id of its own.
        spec, agents = reach(cluster, with_run_id(spec, run), forwarded)
        written = without(
            written, {n.name for n in written.machines} - {a.node.name for a in agents}
        )
        source = _code(cluster, spec) if before else None
        if before and source:
            _allow_changed_code(drift.code_drift(before.code, source), options, listener)
        queued = queue.join(spec, agents, run, scan, listener) if options.queue else None
        with ThreadPoolExecutor(1) as background:
            if not queued:
                _prepare(cluster, spec, agents, run, (scan, data), options)
            reading = background.submit(lambda: source or _code(cluster, spec))
            if queued:
                found = queued.prepare(spec, agents, (scan, data), options, listener)
            else:
                found = _inspect(cluster, spec, agents, True, options.skip_checks)
        if not all(problem.warning for problem in found.problems):
            raise ClusterError(*found.problems)
        facts = {node.name: f for node, f in zip(spec.machines, found.facts, strict=True)}
        changes = drift.node_drift(before.facts, facts) if before else ()
        for warning in (*found.problems, *changes):
            listener(warning)
        listener(Notice(found.summary))
        if tunnels.needed(spec, found):  # Before the plan, whose ports must be relayed ones.
            tunnels.open_all(spec, run, agents, found, listener)
        if queued and scan and spec.start == "warm":
            listener(Notice("Starting cold: the script cannot be read before it is in place."))
            spec = replace(spec, start="cold")
        plan, shown = _plan(cluster, spec, agents, run, found)
        if queued:
            queued.add_to(plan, options)
        plan.job["labels"], shown = labels(written), replace(shown, spec=conceal(written))
        record = _record(shown, facts, reading.result(), forwarded, concealed_names(spec), listener)
        started = Run(cluster, record, {agent.node.name: agent for agent in agents})
        _start(started, plan, agents, listener)
        undo.pop_all()
    return started


def _prepare(
    cluster: Cluster,
    spec: Spec,
    agents: Sequence[Agent],
    run: str,
    scans: tuple[Scan | None, Scan | None],
    options: Options,
) -> None:
    """Take the nodes, and give them the job's files and environment."""
    listener, prepared = cluster.listener, not options.prepares(spec)
    if options.replace:
        stop_old_runs(cluster, spec, agents, run, *scans, options)
    claim.claim(spec, agents, run, prepared, listener)
    for files in filter(None, scans):
        push(files, agents, listener, overwrite=options.overwrite, confirm=options.confirm)
    if options.setup:
        run_setup(agents, listener)
    if not prepared:  # `activate` could not run before, and may choose other GPUs.
        claim.claim(spec, agents, run, prepared=True)


def _inspect(
    cluster: Cluster, spec: Spec, agents: Sequence[Agent], prepared: bool, skip: Collection[str]
) -> Survey:
    for agent in agents:
        cluster.listener(Step(agent.node.name, "checking"))
    found = survey(spec, agents, prepared=prepared, skip=skip)
    return replace(
        found, problems=(*tunnels.inspect(spec, agents, found, prepared), *found.problems)
    )


def _plan(
    cluster: Cluster, spec: Spec, agents: Sequence[Agent], run: str, found: Survey
) -> tuple[Plan, Plan]:
    """The plan to run, and the same without secrets, to store or show."""
    ports = each(lambda agent: agent.call(start.reserve, not found.shares_checkpoints), agents)
    plan, shown = (make_plan(one, run, found, ports) for one in (spec, conceal(spec)))
    plan.job["entry"] = shown.job["entry"]  # The nodes store it, and after `-c` it is code.
    if spec.launch and spec.start == "warm":
        cluster.listener(Notice("Starting cold: with `launch`, the script chooses the Python."))
    safeties = warm.read_safeties(spec, agents, found)
    if safeties and (obstacle := warm.obstacle(plan, safeties)):
        cluster.listener(Notice(f"Starting cold: {obstacle}."))
    elif safeties:
        return warm.warmed(plan, safeties), warm.warmed(shown, safeties)
    return plan, shown


def _start(run: Run, plan: Plan, agents: Sequence[Agent], listener: Listener) -> None:
    secret, credentials = secrets.token_hex(32), ""
    if plan.job["checkpoints"]:
        from ddplaunch.workdir.credentials import make_credentials  # Slow to import.

        credentials = make_credentials()

    def start_node(index: int) -> None:
        listener(Step(agents[index].node.name, "starting torchrun"))
        agents[index].call(start.start, plan.job, plan.nodes[index], secret, credentials)

    try:
        # On a thread that is waited for: after Ctrl-C, no node may start behind our `stop`.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(each, start_node, range(len(agents))).result()
    except BaseException:
        with suppress(Error):
            run.stop(kill=True)
        raise


def _record(
    plan: Plan,
    facts: dict[str, Facts],
    source: code.Code,
    forwarded: dict[str, str],
    concealed: list[str],
    listener: Listener,
) -> Record:
    keys = {node.name: p["key"] for node, p in zip(plan.spec.machines, plan.nodes, strict=True)}
    version = code.Version(commit=source["commit"], files=source["files"])
    launch = LaunchDetails(version, facts, plan.commands, list(forwarded), concealed, owner())
    diff = redact(source["diff"], forwarded)
    return Record.create(plan.spec, plan.job["run"], keys, diff, listener, launch)


def _code(cluster: Cluster, spec: Spec) -> code.Code:
    if spec.sync:
        return code.describe(spec.sync.source, spec.entry)
    return cluster.visit(spec.nodes[0], lambda agent: agent.call(code.in_workdir, spec.entry))


def _allow_changed_code(change: str | None, options: Options, listener: Listener) -> None:
    if not change:
        listener(Notice("No change was found in the code."))
    elif options.allow_changed_code:
        listener(Problem("", change, warning=True))
    elif not (options.confirm and options.confirm(f"{change} Run it all the same?")):
        fix = "Restore the recorded commit and code.diff, or go on with `--allow-changed-code`."
        raise ClusterError(Problem("", change, fix))


def _refuse_unknown_checks(skip_checks: Collection[str]) -> None:
    if unknown := [name for name in skip_checks if name not in checks.NAMES]:
        fix = f"The checks are: {', '.join(checks.NAMES)}."
        raise SpecError(Problem("--skip-check", f"There is no check named {unknown[0]}.", fix))
