"""`ddplaunch init`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable
from pathlib import Path

import click

from ddplaunch.errors import SpecError

_EXAMPLES = """\b
Examples:
  ddplaunch init "ssh -p 37692 root@203.0.113.7" "ssh -p 41022 root@203.0.113.7"
  ddplaunch init 'gpu[01-04]' --command "train.py --epochs 3"
  ddplaunch init --from hostfile
  ddplaunch init --from launch.sh gpu1 gpu2
  ddplaunch init --from accelerate.yaml gpu1 gpu2
  ddplaunch init --from task.sky.yaml gpu1 gpu2
  ddplaunch init -H gpu1:4,gpu2:4
"""


class _Init(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "ssh" in args and not ctx.resilient_parsing:  # Its options would be taken for ours.
            example = 'ddplaunch init "ssh -p 2222 root@203.0.113.7"'
            raise click.UsageError(f"Put each ssh command in quotes: {example}", ctx)
        return super().parse_args(ctx, args)


@click.command(cls=_Init, epilog=_EXAMPLES)
@click.argument("hosts", nargs=-1, metavar="[HOST]...")
@click.option(
    "--from",
    "files",
    multiple=True,
    metavar="FILE",
    type=click.Path(allow_dash=True),
    help="A launch script, hostfile, ssh lines, accelerate config, or SkyPilot or dstack task "
    "(- is stdin).",
)
@click.option("-H", "slots", metavar="HOST:SLOTS,...", help="Hosts as Horovod takes them.")
@click.option("--command", "run", metavar="TEXT", help="The script, or a whole launch command.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="cluster.yaml",
    show_default=True,
    metavar="SPEC",
    help="The file to write.",
)
@click.option("--force", is_flag=True, help="Overwrite the file if it exists.")
def init(
    hosts: tuple[str, ...],
    files: tuple[str, ...],
    slots: str | None,
    run: str | None,
    output: Path,
    force: bool,
) -> None:
    """Write a spec from what you already have.

    A HOST is [user@]host[:ssh_port], a range, a quoted ssh command, or `local`. With none, init
    takes the nodes of the Slurm allocation that it runs in, or asks. It contacts no node.
    """
    from ddplaunch.init.hosts import add_host
    from ddplaunch.init.project import find_project, likely_script
    from ddplaunch.init.script import read_command
    from ddplaunch.init.sources import gather
    from ddplaunch.init.write import write_spec
    from ddplaunch.spec.names import fold
    from ddplaunch.workdir.sync.data import likely_data

    draft = gather(find_project(output), hosts, files, slots, run, os.environ)
    if os.isatty(0) and os.isatty(2):
        if output.exists() and not force:
            force = click.confirm(f"Overwrite {output}?", err=True, abort=True)
        if not draft.hosts:
            _say("Paste each node's ssh command or host name. An empty line ends the list.")
            while _ask("Node", lambda answer: add_host(draft, answer, "")):
                pass
        if draft.hosts and not draft.has_job():
            script = likely_script(draft.project) or ""
            _ask("Script and arguments", lambda answer: read_command(draft, answer, ""), script)
    draft.data = likely_data(draft.project)
    spec = write_spec(draft, output, overwrite=force)
    for note in dict.fromkeys(draft.notes):
        _say(f"! {note}")
    path = "" if output == Path("cluster.yaml") else f" {shlex.quote(str(output))}"
    _say(f"Wrote {output} for {fold(node.name for node in spec.nodes)}. Next: ddplaunch up{path}")


def _ask(question: str, take: Callable[[str], None], default: str = "") -> bool:
    """Asks until the answer is taken. False for an empty one."""
    while answer := click.prompt(question, default, show_default=bool(default), err=True).strip():
        try:
            take(answer)
        except SpecError as error:
            _say(str(error))
        else:
            return True
    return False


def _say(text: str) -> None:
    # Notes quote the user's files, which must not drive the terminal.
    click.echo("".join(c if c.isprintable() or c == "\n" else "?" for c in text), err=True)
