"""The command line: a thin layer over the API. Each command imports what it needs when it runs."""

from __future__ import annotations

import gc
import os
import sys
from contextlib import suppress
from itertools import takewhile

import click

from ddplaunch.cli import init, launching, ssh, top, watching, workdir
from ddplaunch.display.hints import Hints
from ddplaunch.errors import Error, Problem, SpecError, Unsupported, refuse_windows

_EXAMPLES = """\b
Examples:
  ddplaunch init "ssh -p 37692 root@203.0.113.7" "ssh -p 41022 root@203.0.113.7"
  ddplaunch up cluster.yaml -- --epochs 3
  ddplaunch up -d && ddplaunch logs -f --rank 0

\b
Exit codes: 0 success, 1 the job failed, 2 bad spec or usage,
3 the cluster is unreachable or failed a check, 130 interrupted.
"""


@click.group(
    commands=[
        init.init,
        *launching.COMMANDS,
        *watching.COMMANDS,
        top.top,
        *workdir.COMMANDS,
        ssh.ssh,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=_EXAMPLES,
)
@click.version_option(package_name="ddplaunch")
def ddplaunch() -> None:
    """Run torchrun jobs on several nodes over SSH. SPEC defaults to ./cluster.yaml."""


def main() -> None:
    gc.set_threshold(50_000)  # Start-up is mostly imports, which make no garbage.
    code = _run()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(code)  # Threads may still be waiting for a dead node.


def _run() -> int:
    hints = Hints()
    try:
        refuse_windows()
        return int(ddplaunch.main(prog_name="ddplaunch", standalone_mode=False, obj=hints) or 0)
    except Unsupported as error:
        click.echo(error, err=True)
        return error.exit_code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        return 130
    except Error as error:
        return _refuse(error, hints)
    except OSError as error:
        problem = Problem(str(error.filename or ""), f"{error.strerror or error}.")
        return _refuse(SpecError(problem), hints)


def _refuse(error: Error, hints: Hints) -> int:
    from ddplaunch.display.screen import Screen

    screen = Screen(as_json="--json" in takewhile("--".__ne__, sys.argv), hints=hints)
    screen.refuse(error.problems)
    screen.close()
    return error.exit_code
