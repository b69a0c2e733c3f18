"""`top`."""

from __future__ import annotations

from contextlib import closing

import click

import ddplaunch
from ddplaunch.cli.options import Invocation, command, run_option


@command("top", "top --interval 5", "top --json")
@run_option
@click.option(
    "--interval",
    type=click.IntRange(1, 3600),
    default=1,
    metavar="SECONDS",
    help="Between two pictures. [default: 1]",
)
def top(call: Invocation, run: str | None, interval: int) -> int:
    """Watch the GPUs, ranks and network of a run.

    A pipe or --json gets one sample.
    """
    from ddplaunch.display import messages
    from ddplaunch.display.top import screenful, show_live, top_text

    screen = call.screen
    live = screen.terminal.is_live and not screen.as_json
    screen.shows_steps = live  # Finding the run may have to wait for a dead node.
    with ddplaunch.attach(call.spec, run, **call.user) as found:
        screen.end_steps()
        screen.hints.run = found.id
        if live:
            with closing(found.samples(interval)) as samples:
                sample = show_live(samples)
        else:
            sample = found.sample()
    if not sample:
        return 0
    screen.report(screenful(sample) if live else top_text(sample), sample)
    if sample.verdict:
        screen.say(messages.verdict(sample.verdict))
    return ddplaunch.ClusterError.exit_code if sample.state == "unreachable" else 0
