"""`status`, `logs`, `down`, `runs`, `stacks` and `explain`."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from typing import BinaryIO

import click

import ddplaunch
from ddplaunch.cli.options import Invocation, command, json_option, run_option


@command("status", "status --run 20270102-104811 --json")
@run_option
@click.option("--all", "everyones", is_flag=True, help="List every run on the spec's nodes.")
def status(call: Invocation, run: str | None, everyones: bool) -> None:
    """Show the state of a run and of its nodes, or of each run if several are live."""
    from ddplaunch.display.runs import live_runs_text, status_text

    screen = call.screen
    screen.end_steps()
    if everyones:
        live = ddplaunch.all_runs(call.spec, **call.user)
        screen.report(live_runs_text(live), live)
        return
    problems: list[ddplaunch.Problem] = []
    with ddplaunch.attach_all(call.spec, run, **call.user) as found:
        for one in found:
            screen.hints.run = one.id
            try:
                now = one.status()
            except ddplaunch.ClusterError as error:
                problems += [replace(p, what=f"Run {one.id}: {p.what}") for p in error.problems]
            else:
                screen.report(screen.hints.complete(status_text(now)), now)
    if problems:
        raise ddplaunch.ClusterError(*problems)


@command("logs -f", "logs --rank 0 --tail 20")
@run_option
@click.option("-f", "--follow", is_flag=True, help="Go on to the verdict. Ctrl-C stops only this.")
@click.option(
    "--rank", "ranks", type=click.IntRange(0), multiple=True, metavar="R", help="Only this rank."
)
@click.option(
    "--node", "names", multiple=True, metavar="N", help="Only this node, by name or node rank."
)
@click.option("--tail", type=click.IntRange(0), metavar="K", help="Only each rank's last K lines.")
def logs(
    call: Invocation,
    run: str | None,
    follow: bool,
    ranks: tuple[int, ...],
    names: tuple[str, ...],
    tail: int | None,
) -> int:
    """Show a run's output, and save it in the run's record."""
    from ddplaunch.cli.following import debug_hint, show_verdict

    with call.attach(run) as found:
        spec = found.record.spec
        by_rank = {str(index): node.name for index, node in enumerate(spec.machines)}
        chosen = ",".join(by_rank.get(name, name) for name in names)
        nodes = (
            [node.name for node in ddplaunch.select(spec, chosen, None).machines] if names else []
        )
        if tail is not None:
            call.screen.hold_bars()
        with closing(found.events(follow=follow, ranks=ranks, nodes=nodes, tail=tail)) as events:
            for event in events:
                call.screen(event)
                if follow and isinstance(event, ddplaunch.Breakpoint):
                    call.screen.say(debug_hint(event))
                if call.screen.terminal.reader_left:
                    return 0
        call.screen.end_streams()
        return show_verdict(call.screen, found) if follow else 0


@command("down", "down --kill")
@run_option
@click.option("--kill", is_flag=True, help="Skip `stop_grace`.")
def down(call: Invocation, run: str | None, kill: bool) -> None:
    """Stop a run, and see that none of its processes is left."""
    from ddplaunch.display import messages

    call.screen.end_steps()
    call.screen.hints.run = run
    verdict = ddplaunch.down(call.spec, run, kill=kill, confirm=call.confirm, **call.user)
    call.screen.report("", verdict)
    if verdict:
        call.screen.hints.run = verdict.id
        call.screen.say(messages.verdict(verdict))
        call.screen.say(f"{messages.TICK} No process of this run is left on any node.")


@command("runs")
def runs(call: Invocation) -> None:
    """List the records of this spec's runs. Contacts no node."""
    from ddplaunch.display.runs import runs_data, runs_text

    rows = runs_data(ddplaunch.list_runs(call.spec))
    call.screen.report(runs_text(rows), rows)


@command("stacks", "stacks --sample 10s")
@run_option
@click.option(
    "--sample", metavar="TIME", help="Profile all ranks for this long, and name a slow one."
)
def stacks(call: Invocation, run: str | None, sample: str | None) -> None:
    """Show where every rank is now, with the odd one out first."""
    from ddplaunch.display import messages
    from ddplaunch.spec.invalid import reported_at
    from ddplaunch.spec.values import duration

    with reported_at("--sample", "It"):
        seconds = duration(1)(sample) if sample is not None else 0
    with call.attach(run) as found:
        if seconds:
            profile = found.profile(seconds)
            call.screen.report(messages.profile(profile), profile)
        else:
            groups = found.stacks()
            call.screen.report(messages.stacks(groups), groups)


@command("debug", "debug --rank 3")
@run_option
@click.option(
    "--rank", type=click.IntRange(0), metavar="R", help="[default: the lowest that waits]"
)
def debug(call: Invocation, run: str | None, rank: int | None) -> None:
    """Use pdb in a rank that waits at a breakpoint. Ctrl-D leaves it waiting."""
    from ddplaunch.cli.debugging import Keyboard

    with call.attach(run) as found:
        Keyboard(call.screen, found).debug_while_it_stops(rank)


@click.command(
    epilog="\b\nExamples:\n  ddplaunch explain slurm-1234.out\n  dmesg | ddplaunch explain -"
)
@click.argument("file", type=click.File("rb"))
@json_option
def explain(file: BinaryIO, as_json: bool) -> None:
    """Find the cause and the fix in any torchrun, NCCL or gloo log."""
    from ddplaunch.display import messages
    from ddplaunch.display.screen import Screen

    found = ddplaunch.explain(file)
    with closing(Screen(as_json)) as screen:
        screen.report(messages.explanation(found), found)


COMMANDS = [status, logs, down, runs, stacks, debug, explain]
