"""What the commands have in common: the spec, its overrides, `--json`, and a screen."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import closing
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

import ddplaunch
from ddplaunch.cli import completion
from ddplaunch.display.hints import DEFAULT_SPEC, Hints

if TYPE_CHECKING:
    from ddplaunch.display.screen import Screen

Function = Callable[..., int | None]

_SELECTORS = {"--nodes": "Only these, as in gpu[1-2],gpu7.", "--exclude": "All but these."}
_AFTER = {
    "ARGS": "Write the job's own arguments after `--`.",
    "COMMAND": "Write the command after `--`.",
}

json_option = click.option("--json", "as_json", is_flag=True, help="Report as JSON, on stdout.")
run_option = click.option(
    "--run",
    metavar="ID",
    help="A run's id, or its start or end. [default: the live one, or the latest]",
)
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace files that were edited on a node."
)
skip_option = click.option(
    "--skip-check",
    "skip",
    multiple=True,
    metavar="NAME",
    shell_complete=completion.checks,
    help="Ignore this check's findings.",
)


class Invocation:
    def __init__(self, spec: ddplaunch.Spec, screen: Screen, words: tuple[str, ...]) -> None:
        self.spec = spec
        self.screen = screen
        self.words = words  # What came after `--`.
        self.interactive = os.isatty(0) and os.isatty(2)
        self.confirm = screen.confirm if self.interactive else None
        # Passwords are read from the terminal itself, so stderr may be redirected.
        self.user: dict[str, Any] = {
            "listener": screen,
            "ask": self._ask_secret if os.isatty(0) else None,
        }
        self._modes_before_prompt: list[Any] | None = None

    def _ask_secret(self, question: str) -> str:
        import termios  # Not above, since Windows has none and must get as far as being told.

        self._modes_before_prompt = termios.tcgetattr(0)
        try:
            return self.screen.ask_secret(f"{question}: ")
        except (EOFError, UnicodeError):
            return ""
        finally:
            self._modes_before_prompt = None

    def close(self) -> None:
        if modes := self._modes_before_prompt:
            import termios

            # After Ctrl-C, a node's thread still waits at its prompt, and holds the screen.
            termios.tcsetattr(0, termios.TCSAFLUSH, modes)
        else:
            self.screen.close()

    def attach(self, run: str | None) -> ddplaunch.Run:
        self.screen.end_steps()
        found = ddplaunch.attach(self.spec, run, **self.user)
        self.screen.hints.run = found.id
        return found


class _Command(click.Command):
    """Keeps what follows `--` apart, so that it is never taken for the spec."""

    words = ""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        dashes = "--" in args
        if dashes:
            args, ctx.meta["words"] = args[: args.index("--")], tuple(args[args.index("--") + 1 :])
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if dashes or not self.words or isinstance(error, click.BadOptionUsage):
                raise
            raise click.UsageError(f"{error.format_message()}\n{_AFTER[self.words]}", ctx) from None


def command(
    *examples: str,
    name: str | None = None,
    words: str = "",
    selects: bool = False,
    paths: bool = False,
) -> Callable[[Function], click.Command]:
    """A command on a spec. `words` names what it takes after `--`: "ARGS" go to the job."""

    def decorate(function: Function) -> click.Command:
        @wraps(function)
        def invoke(
            spec: str | tuple[str, ...],
            overrides: tuple[str, ...],
            as_json: bool,
            nodes: tuple[str, ...] = (),
            exclude: tuple[str, ...] = (),
            **options: object,
        ) -> int | None:
            from ddplaunch.display.screen import Screen
            from ddplaunch.spec import secrets

            after: tuple[str, ...] = click.get_current_context().meta.get("words", ())
            if isinstance(spec, tuple):
                named = len(spec + after) > 1 and spec[:1] and spec[0].endswith((".yaml", ".yml"))
                spec, after = (spec[0], spec[1:] + after) if named else (DEFAULT_SPEC, spec + after)
            elif after and not words:
                raise click.UsageError("This command takes nothing after `--`.")
            if words == "COMMAND" and not after:
                raise click.UsageError(_AFTER[words])
            if paths and not after:
                raise click.UsageError("Name a file, a folder or a glob.")
            loaded = ddplaunch.load_spec(
                spec, overrides=overrides, args=after if words == "ARGS" else ()
            )
            if nodes or exclude:
                only = ",".join(nodes) if nodes else None
                loaded = ddplaunch.select(loaded, only, ",".join(exclude))
            hints = click.get_current_context().ensure_object(Hints)
            hints.spec, hints.overrides, hints.secrets = spec, overrides, secrets.available(loaded)
            hints.args = after if words == "ARGS" else ()
            selectors = zip(_SELECTORS, (nodes, exclude), strict=True)
            hints.selection = [w for flag, names in selectors for n in names for w in (flag, n)]
            with closing(Invocation(loaded, Screen(as_json, hints), after)) as call:
                return function(call, **options)

        usage = "[SPEC] PATH..." if paths else f"[SPEC]{f' [-- {words}]' if words else ''}"
        decorators = [
            click.argument("spec", nargs=-1, metavar=usage, type=click.Path())
            if paths
            else click.argument("spec", default=DEFAULT_SPEC, metavar=usage, type=click.Path()),
            click.option(
                "--set",
                "overrides",
                multiple=True,
                metavar="KEY=VALUE",
                help="Override a key of the spec.",
            ),
        ]
        if selects:
            decorators += [
                click.option(
                    flag, multiple=True, metavar="NAMES", shell_complete=completion.nodes, help=text
                )
                for flag, text in _SELECTORS.items()
            ]
        decorated: Function = invoke
        for decorator in (json_option, *decorators[::-1]):
            decorated = decorator(decorated)
        epilog = "\n  ".join(("\b\nExamples:", *(f"ddplaunch {example}" for example in examples)))
        made = click.command(name, cls=_Command, epilog=epilog)(decorated)
        made.words = words
        return made

    return decorate
