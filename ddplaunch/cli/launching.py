"""`up`, `rerun`, `check`, `plan` and `schema`."""

from __future__ import annotations

import json
from functools import wraps

import click

import ddplaunch
from ddplaunch.cli.options import (
    Function,
    Invocation,
    command,
    overwrite_option,
    run_option,
    skip_option,
)


def _launch_options(function: Function) -> Function:
    """Gives `function` its `options` and `detach`."""

    @click.option("-d", "--detach", is_flag=True, help="Return once the job is under way.")
    @click.option("--replace", is_flag=True, help="Stop this spec's run first, if it has one.")
    @click.option(
        "--queue", is_flag=True, help="Wait on the nodes for the runs that are in the way."
    )
    @click.option("--no-setup", is_flag=True, help="Do not run the spec's `setup`.")
    @overwrite_option
    @skip_option
    @wraps(function)
    def with_options(
        call: Invocation,
        replace: bool,
        queue: bool,
        no_setup: bool,
        overwrite: bool,
        skip: tuple[str, ...],
        allow_changed_code: bool = False,
        **rest: object,
    ) -> int | None:
        options = ddplaunch.Options(
            replace, not no_setup, overwrite, skip, allow_changed_code, call.confirm, queue
        )
        return function(call, options, **rest)

    return with_options


@command(
    "up",
    "up bart.yaml -- --epochs 3",
    "up -d --set restarts=3 --exclude gpu4",
    words="ARGS",
    selects=True,
)
@_launch_options
def up(call: Invocation, options: ddplaunch.Options, detach: bool) -> int:
    """Start the job, follow its logs, and give the verdict.

    Ctrl-C stops the job on every node, and a second one kills it. Closing the terminal does not.
    """
    from ddplaunch.cli.following import follow_launch

    return follow_launch(call, ddplaunch.up(call.spec, options, **call.user), detach)


@command("rerun", "rerun --run 20270102-104811 -d")
@run_option
@click.option("--allow-changed-code", is_flag=True, help="Go on even if the code has changed.")
@_launch_options
def rerun(call: Invocation, options: ddplaunch.Options, detach: bool, run: str | None) -> int:
    """Launch a recorded run again, after saying what has changed since."""
    from ddplaunch.cli.following import follow_launch

    if any(not key.startswith("name=") for key in call.screen.hints.overrides):
        raise click.UsageError("`rerun` launches the recorded spec. To change a key, use `up`.")
    return follow_launch(call, ddplaunch.rerun(call.spec, run, options, **call.user), detach)


@command("check", "check --bandwidth", "check --skip-check shm", words="ARGS", selects=True)
@click.option("--bandwidth", is_flag=True, help="Also measure a real all-reduce.")
@skip_option
def check(call: Invocation, bandwidth: bool, skip: tuple[str, ...]) -> int:
    """Check the nodes, and show the commands that `up` would run."""
    from ddplaunch.display import messages, plans

    checked = ddplaunch.check(call.spec, skip, bandwidth=bandwidth, **call.user)
    call.screen.report(plans.check_text(checked), plans.check_data(checked))
    if checked.problems:
        call.screen.say(messages.problems(checked.problems))
    if not checked.passed:
        return ddplaunch.ClusterError.exit_code
    call.screen.say(f"{messages.TICK} Ready for `ddplaunch up`.")
    return 0


@command("plan", "plan --json --set procs=2", words="ARGS", selects=True)
def plan(call: Invocation) -> None:
    """Show the resolved spec and each node's command. Contacts no node."""
    from ddplaunch.display import plans

    planned = ddplaunch.preview(call.spec)
    call.screen.report(plans.plan_text(planned), plans.plan_data(planned))


@click.command(epilog="\b\nExample:\n  ddplaunch schema > ddplaunch.schema.json")
def schema() -> None:
    """Print the spec's JSON Schema, for editors."""
    click.echo(json.dumps(ddplaunch.schema(), indent=2))


COMMANDS = [up, rerun, check, plan, schema]
