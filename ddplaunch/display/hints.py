"""Makes the commands that our messages suggest act on the spec and the run at hand."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

DEFAULT_SPEC = "cluster.yaml"

_TAKE_RUN = {"status", "logs", "down", "stacks", "debug", "top", "rerun"}
_TAKE_ARGS = {"up", "check", "plan"}
_TAKE_NODES = {*_TAKE_ARGS, "sync", "exec", "pull"}
_COMMAND = rf"`ddplaunch ({'|'.join({*_TAKE_RUN, *_TAKE_NODES, 'runs'})})( [^`\n]*)?`"
# From here to the end of its line, a message quotes the job.
_QUOTATION = r"(?:│| raised [\w.]+: ).*"


@dataclass
class Hints:
    """What the user typed. A message writes `ddplaunch down`, and `complete` adds the rest."""

    spec: str = DEFAULT_SPEC
    overrides: Sequence[str] = ()
    selection: Sequence[str] = ()  # `--nodes` and `--exclude`, with their values.
    args: Sequence[str] = ()
    run: str | None = None
    secrets: dict[str, str] = field(default_factory=dict, repr=False)

    def complete(self, message: str) -> str:
        return re.sub(f"{_COMMAND}|{_QUOTATION}", self._command, message)

    def _command(self, match: re.Match[str]) -> str:
        if not (name := match[1]):
            return match[0]
        options, dashes, after = (match[2] or "").partition(" -- ")
        words = [] if self.spec == DEFAULT_SPEC else [self.spec]
        for override in self.overrides:
            if name != "rerun" or override.startswith("name="):
                words += ["--set", override]
        if name in _TAKE_NODES and "--nodes" not in options:
            words += self.selection
        ending = dashes + after
        if name in _TAKE_RUN and self.run and "--run" not in options:
            ending = f" --run {shlex.quote(self.run)}"
        elif name in _TAKE_ARGS and self.args and not options:
            ending = f" --{self._typed(self.args)}"
        return f"`ddplaunch {name}{self._typed(words)}{options}{ending}`"

    def _typed(self, words: Sequence[str]) -> str:
        """As for a shell, with a variable in the place of each secret."""
        from ddplaunch.spec.secrets import split

        text = ""
        for word in words:
            parts = enumerate(split(word, self.secrets))
            quoted = (f'"${part}"' if n % 2 else shlex.quote(part) for n, part in parts if part)
            text += " " + ("".join(quoted) or "''")
        return text
