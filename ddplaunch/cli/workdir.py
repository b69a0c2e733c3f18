"""`exec`, `sync` and `pull`."""

from __future__ import annotations

import click

import ddplaunch
from ddplaunch.cli.options import Invocation, command, overwrite_option


@command(
    "exec -- nvidia-smi -L",
    "exec --nodes gpu1 -- 'df -h | head'",
    name="exec",
    words="COMMAND",
    selects=True,
)
def execute(call: Invocation) -> int:
    """Run a command on every node, in the job's folder and environment."""
    from ddplaunch.display import messages, workdir

    held = workdir.HeldOutput(call.screen)
    user = {**call.user, "listener": held} if call.screen.as_json else call.user
    results = ddplaunch.run_command(call.spec, call.words, **user)
    call.screen.report(workdir.exec_text(results), held.exec_data(results))
    if failures := workdir.exec_failures(results):
        call.screen.say(messages.problems(failures))
    return 1 if failures else 0


@command("sync", "sync --overwrite --nodes gpu2", selects=True)
@overwrite_option
def sync(call: Invocation, overwrite: bool) -> None:
    """Copy the code and the data to every workdir."""
    from ddplaunch.display import workdir

    report = ddplaunch.sync_code(call.spec, overwrite=overwrite, confirm=call.confirm, **call.user)
    call.screen.report(workdir.sync_text(report), report)


@command(
    "pull checkpoints/last.pt --nodes gpu1",
    "pull 'out/*.distcp' --merge -o out",
    selects=True,
    paths=True,
)
@click.option(
    "-o",
    "--output",
    default="pulled",
    show_default=True,
    metavar="FOLDER",
    type=click.Path(file_okay=False),
    help="Where to put them.",
)
@click.option("--merge", is_flag=True, help="Into one folder, in place of one a node.")
def pull(call: Invocation, output: str, merge: bool) -> None:
    """Bring back files, folders or globs from every node."""
    from ddplaunch.display import workdir

    report = ddplaunch.pull_files(call.spec, call.words, output, merge=merge, **call.user)
    data = {"destination": str(report.destination), "nodes": report.nodes}
    call.screen.report(workdir.pull_text(report), data)


COMMANDS = [execute, sync, pull]
