"""A plain script as keys of the spec: variables and activation, then one launch command."""

from __future__ import annotations

import os
import re
from pathlib import Path, PurePosixPath

from ddplaunch.errors import SpecError
from ddplaunch.init import accelerate, hosts, options, shell
from ddplaunch.init.draft import Draft
from ddplaunch.init.text import read_text
from ddplaunch.spec import words
from ddplaunch.spec.command import ASSIGNMENT, LAUNCHERS, PYTHON, TORCH_LAUNCHERS, program
from ddplaunch.spec.invalid import Invalid, reported_at, shown

_NAMES = {*LAUNCHERS, *TORCH_LAUNCHERS} - {"srun"}
_ACTIVATION = re.compile(r"(source|\.|module|(conda|mamba|micromamba) activate) (\$HOME|[^$`])*")
_HARMLESS = {"$", "export", "env", "exec", "time", "nohup", "-m", "-u"}


def convert(draft: Draft, text: str, source: str) -> None:
    """Whatever has no key goes to `draft.lose`, even where that ends in an error."""
    try:
        commands = list(shell.commands(text))
    except Invalid as error:
        draft.whole = False  # A real shell may yet read it.
        raise SpecError(error.at(source, "It")) from None
    launches: list[tuple[str, list[str]]] = []
    for line, command, operators in commands:
        where, start = f"{source}:{line}", _launcher_position(command)
        if "||" in operators or any("<" in operator for operator in operators):
            draft.lose(where, "A condition or an input")
        if start is not None:
            _read_prefix(draft, command[:start], where)
            launches.append((where, command[start:]))
        if launches and (command[0] == "tee" or (start is not None and ">" in "".join(operators))):
            draft.note(where, "The output is not redirected.", "`ddplaunch logs` has it.")
        elif start is None and (launches or not _read_step(draft, command, where)):
            draft.lose(where, f"The command {shown(command[0].partition('=')[0])}")
    if not launches:
        draft.whole = False
        fix = "Give the command alone, with its values written out, in --command."
        raise SpecError(Invalid("has no plain launch command.", fix).at(source, "It"))
    where, first = launches[0]
    with reported_at(where, "The command"):
        _read_launch(draft, first, where, Path(source).parent)
    _read_others(draft, launches)


def _launcher_position(command: list[str]) -> int | None:
    if {"echo", "which", "install", "activate"} & set(command[:3]):
        return None
    names = (PurePosixPath(word).name for word in command[:-1])
    found = (i for i, name in enumerate(names) if name in _NAMES and "=" not in command[i])
    return next(found, None)


def _read_step(draft: Draft, command: list[str], where: str) -> bool:
    text, activation = " ".join(command), draft.keys.get("activate")
    if command[0] == "export":
        _read_prefix(draft, command, where)
    elif _ACTIVATION.fullmatch(text):
        draft.keys["activate"] = f"{activation} && {text}" if activation else text
    elif not activation and (folder := re.fullmatch(r"cd (?:\$HOME|~|(?=/))(/[^$`]*)", text)):
        draft.keys["workdir"] = ("" if text[3] == "/" else "~") + words.unquote(folder[1])
    else:
        return bool(re.fullmatch(r"set( -[euxo]+| pipefail)+", text))
    return True


def _read_prefix(draft: Draft, prefix: list[str], where: str) -> None:
    """What stands before the launcher: variables, an interpreter, `nohup` and the like."""
    for word in prefix:
        if match := ASSIGNMENT.fullmatch(word):
            name, value = match[1], words.unquote(re.sub("^~/", "$HOME/", match[2]), "$$")
            known = "HOME" if name in draft.keys.get("env", ()) else f"HOME|{name}"
            rest = re.sub(rf"\$(({known})\b|{{({known})}})", "", words.unquote(match[2], ""))
            if re.search("[$`]", rest) or match[2].startswith("("):
                draft.lose(where, name, "Write its value in `env`, or export it in `activate`.")
            else:
                draft.set_variable(name, value, where)
        elif PYTHON.fullmatch(word) and "$" not in word:
            if word not in ("python", "python3"):
                draft.keys["python"] = words.unquote(word)
        elif word not in _HARMLESS:
            draft.lose(where, shown(word.partition("=")[0]))


def _split(launch: list[str]) -> tuple[str, list[tuple[str, str, str]], list[str]]:
    """The launcher, its options, and the script with its arguments, which stay quoted."""
    launcher = PurePosixPath(launch[0]).name
    arguments = [words.unquote(word, "$$") for word in launch[1 + (launcher == "accelerate") :]]
    if launcher == "deepspeed":
        arguments = ["--hostfile" if word == "-H" else word for word in arguments]
    given, script = options.parse(arguments)
    return launcher, given, launch[len(launch) - len(script) :]


def _read_launch(draft: Draft, launch: list[str], where: str, folder: Path) -> None:
    launcher, given, script = _split(launch)
    if len(script) > 1 and script[-1] in ('"$@"', "$@", '"${@}"', "$*"):
        script.pop()
    if computed := next((word for word in script if not shell.is_literal(word)), None):
        draft.whole = False
        what = f"has {shown(computed)}, which needs a shell, and `launch` cannot start {launcher}."
        raise Invalid(what, "Write the value out, or start the script with torchrun there.")
    if "/" in launch[0]:
        draft.lose(where, f"The folder of {launcher}", "Set `python` or `activate`.")
    names = {name for _, name, _ in given}
    # Files first: what is on the command line overrides them.
    for flag, name, value in sorted(given, key=lambda option: option[1] != "config_file"):
        if name in ("hostfile", "config_file"):
            _read_named_file(draft, name, folder / os.path.expanduser(value), where)
        elif name == "hosts":
            hosts.add_slots(draft, value, where)
        elif name == "x":
            variable, equals, content = value.partition("=")
            if equals:
                draft.set_variable(variable, content, where)
            elif variable not in draft.keys.get("env", ()):
                fix = "Add it to `pass_env` if the nodes need this machine's value."
                draft.lose(where, f"`-x {variable}`", fix)
        else:
            options.carry(draft, flag, name, value, where)
    if "standalone" in names:
        draft.node_count = 1
    if launcher in ("torchrun", *TORCH_LAUNCHERS) and "nproc_per_node" not in names:
        draft.keys["procs"] = 1
    if launcher in ("torch.distributed.launch", "deepspeed"):
        draft.keys["local_rank_arg"] = not names & {"use_env", "no_local_rank"}
    if launcher in ("horovodrun", "mpirun", "mpiexec"):
        what = f"Ranks start under torchrun, not {launcher}."
        draft.note(where, what, "The script must use torch.distributed, not Horovod or MPI.")
    module = ["-m"] if "module" in names else []
    draft.set_job("run", words.join(program([*module, *map(words.unquote, script)])))


def _read_named_file(draft: Draft, kind: str, path: Path, where: str) -> None:
    if not os.path.isfile(path):
        draft.lose(where, shown(str(path)), "Copy it to this machine, and add it with --from.")
    elif kind == "hostfile":
        hosts.read_hostfile(draft, read_text(path), str(path))
    else:
        accelerate.read_config(draft, read_text(path), str(path))


def _read_others(draft: Draft, launches: list[tuple[str, list[str]]]) -> None:
    """With one command for each node, take each one's number of ranks."""
    parts = [_split(launch) for _, launch in launches]
    given = [{name: value for _, name, value in each} for _, each, _ in parts]
    procs = {each.get("node_rank"): each.get("nproc_per_node", "") for each in given}
    by_node = [procs.get(str(rank), "") for rank in range(len(launches))]
    same_job = all(script == parts[0][2] for _, _, script in parts)
    if same_job and len(launches) > 1 and all(re.fullmatch("[0-9]{1,4}", n) for n in by_node):
        draft.procs_by_node = list(map(int, by_node))
        return
    for where, _ in launches[1:]:
        draft.lose(where, "This launch command")
