"""`run`, `launch` and `restart_args`: the words that a job is started with."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from ddplaunch.spec.invalid import Invalid, shown
from ddplaunch.spec.words import Operator, split, tokens

TORCH_LAUNCHERS = ("torch.distributed.run", "torch.distributed.launch")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.ASCII | re.DOTALL)
PYTHON = re.compile(r"(?:.*/)?python(?:3(?:\.\d+)?)?")
LAUNCHERS = {"torchrun", "deepspeed", "accelerate", "horovodrun", "mpirun", "mpiexec", "srun"}
_BUILTINS = {"cd", "source", "export", "module", "nohup"}
_PYTHON_FLAG = re.compile(r"-([bBdEiIOPqRsSuvx]*)(?:([mcWX])(.*))?", re.DOTALL)
_USES_ARGUMENTS = re.compile(r"\$\{?[@*]")


def arguments(text: str) -> list[str]:
    """The words of one command, which may take several lines."""
    words = split(text.strip())
    for word, following in itertools.pairwise([*words, ""]):
        if not isinstance(word, Operator):
            continue
        if word != "\n":
            raise Invalid(
                f"has an unquoted `{word}`, but no shell reads it.",
                "Move earlier steps to `setup`, `activate` or `workdir`, and drop redirections: "
                "output is saved for you. If the script takes it as an argument, quote it.",
            )
        if PYTHON.fullmatch(following) or following in LAUNCHERS:
            raise Invalid("holds several commands.", "Move the earlier ones to `activate`.")
    return [word for word in words if not isinstance(word, Operator)]


def program(words: Sequence[str]) -> tuple[str, ...]:
    """`words` without the leading `python`, and with a module as `-m`, `name`."""
    first = words[0] if words else ""
    if first in ("python", "python3"):
        words = words[1:]
    elif PYTHON.fullmatch(first):
        raise Invalid(f"starts with {shown(first)}.", "Move that to the `python` key.")
    elif assignment := ASSIGNMENT.fullmatch(first):
        raise Invalid(f"starts by setting {assignment[1]}.", "Move variables to `env`.")
    elif first in _BUILTINS:
        raise Invalid(
            f"starts with `{first}`, but no shell reads it.",
            "Write the script and its arguments only; `workdir` and `activate` do the rest.",
        )
    flags, rest = python_flags(words)
    if not rest or not rest[0].strip() or rest in (["-m"], ["-c"]):
        raise Invalid("names nothing to run.", "Write a script, as in `run: train.py`.")
    launcher = rest[1] if rest[0] == "-m" else PurePosixPath(rest[0]).name
    if launcher in (TORCH_LAUNCHERS if rest[0] == "-m" else LAUNCHERS):
        raise Invalid(
            f"starts with {launcher}, but ddplaunch starts torchrun itself.",
            "Write only the script and its arguments, as in `run: train.py --epochs 3`, "
            "or keep a torchrun command as it is under `launch`.",
        )
    return (*flags, *rest)


def entry(run: Sequence[str]) -> list[str]:
    """The script, or `-m` and the module."""
    rest = python_flags(run)[1]
    return rest[: 2 if rest[:1] in (["-m"], ["-c"]) else 1]


def target(run: Sequence[str]) -> tuple[str, str]:
    """How `run` names its entry, and the name: after "-m" or "-c", as a "script" that follows
    Python's flags, or as a "file", which may also be an executable.
    """
    *option, name = entry(run) or [""]
    return option[0] if option else "script" if run and run[0].startswith("-") else "file", name


def python_flags(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Python's own flags, one a word and without `-u` (ranks are unbuffered), then the rest."""
    flags: list[str] = []
    rest = iter(words)
    for word in rest:
        if not word.startswith("-"):
            return flags, [word, *rest]
        match = _PYTHON_FLAG.fullmatch(word)
        if not match or word == "-":
            raise Invalid(
                f"has {shown(word.partition('=')[0])} before the script.",
                "Write the script first, then its arguments.",
            )
        switches, option, attached = match.groups("")
        if switches := switches.replace("u", ""):
            flags.append(f"-{switches}")
        if option:
            pair = [f"-{option}", *([attached] if attached else itertools.islice(rest, 1))]
            if option in "mc":
                return flags, [*pair, *rest]
            flags += pair
    return flags, []


def takes_arguments(launch: str) -> bool:
    return bool(_USES_ARGUMENTS.search(with_arguments(launch)))


def with_arguments(launch: str) -> str:
    """`launch` with "$@" at its end, if it is one plain command that does not use them already."""
    words = [] if _USES_ARGUMENTS.search(launch) else _tokens(launch)
    if not words or any(isinstance(word, Operator) for word in words):
        return launch
    end = 0
    for word in words:  # A comment may follow the last.
        end = launch.index(word, end) + len(word)
    return f'{launch[:end]} "$@"'


def launch_script(launch: str) -> list[str]:
    """The file in `bash train.sh` or `./train.sh`, if the code begins so."""
    words = _tokens(launch)
    in_shell = words[:1] in (["bash"], ["sh"])
    pattern = r"[\w./][\w./-]*" if in_shell else r"\./[\w./-]+"
    return [word for word in words[in_shell:][:1] if re.fullmatch(pattern, word)]


def _tokens(code: str) -> list[str]:
    """Empty for code that only a real shell can read."""
    try:
        return [word for _, word in tokens(code.strip())]
    except Invalid:
        return []
