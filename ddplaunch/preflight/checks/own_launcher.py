"""`run` is no shell script that starts a torchrun of its own, under which each rank trains alone.

The script is refused only when that is certain. Any command that is not known here is a doubt.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import PurePosixPath

from ddplaunch.errors import Problem
from ddplaunch.init import options, shell
from ddplaunch.init.render import inline
from ddplaunch.node.facts.gather import Facts
from ddplaunch.preflight.checks.evidence import Evidence, Findings
from ddplaunch.spec import secrets, words
from ddplaunch.spec.command import ASSIGNMENT, PYTHON, TORCH_LAUNCHERS
from ddplaunch.spec.invalid import Invalid
from ddplaunch.spec.resolved import Node, Spec

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
_PREFIXES = {"exec", "env", "time", "nohup"}
_PREPARATION = re.compile(
    r"export|unset|set|cd|source|\.|module (load|purge)|(conda|mamba|micromamba) activate"
    r"|echo|printf|date|mkdir|ulimit|umask|tee|exit|nvidia-smi"
)
# torchrun takes an option from a variable such as PET_NNODES too.
_DOUBT = re.compile(r"PET_|(\$\(|`).*python")


def script_path(run: Sequence[str], facts: Facts) -> str | None:
    """The file that `run` names, if it may be a shell script."""
    if facts["entry"]["kind"] != "executable":
        return None
    return given_to_shell(run) or facts["entry"]["path"]


def given_to_shell(run: Sequence[str]) -> str | None:
    """The script in `bash -e train.sh`."""
    arguments = run[1:] if PurePosixPath(run[0]).name in _SHELLS else ()
    return next((word for word in arguments if not word.startswith("-")), None)


def check(evidence: Evidence) -> Findings:
    spec = evidence.spec
    ranks = sum(one.share.procs for one in evidence.nodes[: len(spec.nodes)])
    for one in evidence.nodes:
        if one.script:
            name = PurePosixPath(script_path(spec.run, one.facts) or "").name
            yield from judge(spec, one.node, ranks, name, one.script)


def judge(spec: Spec, node: Node, ranks: int, name: str, script: str) -> Findings:
    has_options = any(variable.startswith("PET_") for variable in (*node.env, *spec.pass_env))
    if ranks > 1 and not has_options and only_starts_torchrun(script):
        yield Problem(
            node.name,
            f"{name} starts a single-node torchrun itself, so each of the {ranks} ranks "
            "would train alone.",
            f"In place of `run`, write `launch: {_as_launch(secrets.conceal(spec).run)}`.",
        )


def _as_launch(run: Sequence[str]) -> str:
    is_command = "/" in run[0] or run[0] in _SHELLS  # A shell does not look in the workdir.
    return inline(shlex.join(run if is_command else ["bash", *run]))


def only_starts_torchrun(script: str) -> bool:
    try:
        commands = [list(map(words.unquote, command.words)) for command in shell.commands(script)]
    except Invalid:
        return False
    if any(_DOUBT.search(word) for command in commands for word in command):
        return False
    programs = (list(dropwhile(_is_prefix, command)) for command in commands)
    work = [program for program in programs if program and not _is_preparation(program)]
    return bool(work) and all(map(_is_single_node_torchrun, work))


def _is_prefix(word: str) -> bool:
    return word in _PREFIXES or bool(ASSIGNMENT.fullmatch(word))


def _is_preparation(command: list[str]) -> bool:
    return any(_PREPARATION.fullmatch(" ".join(command[:length])) for length in (1, 2))


def _is_single_node_torchrun(command: list[str]) -> bool:
    program, *arguments = command
    if PYTHON.fullmatch(program):
        arguments = list(dropwhile(lambda word: word == "-u", arguments))
        if arguments[:2] not in [["-m", launcher] for launcher in TORCH_LAUNCHERS]:
            return False
        arguments = arguments[2:]
    elif PurePosixPath(program).name != "torchrun":
        return False
    given, script = options.parse(arguments)
    if not script or (re.search("[$`]", script[0]) and not script[0].endswith(".py")):
        return False  # A variable here may hold more options.
    # torchrun accepts any prefix of an option, such as --nnode.
    return all(value in ("1", "1:1") for _, name, value in given if name.startswith("nn"))
