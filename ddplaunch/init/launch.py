"""The launch command that the user types today, alone or in a shell script."""

from __future__ import annotations

import os
import re
from pathlib import Path, PurePosixPath

from ddplaunch.errors import Problem, SpecError
from ddplaunch.init import accelerate, hosts, options, shell
from ddplaunch.init.draft import Draft, is_secret
from ddplaunch.init.text import read_text
from ddplaunch.spec import words
from ddplaunch.spec.command import ASSIGNMENT, LAUNCHERS, PYTHON, TORCH_LAUNCHERS, program
from ddplaunch.spec.invalid import Invalid, shown

_NAMES = {*LAUNCHERS, *TORCH_LAUNCHERS} - {"srun"}
# The name alone is not enough: a host may be named `deepspeed`, or a message may mention it.
_MENTION = re.compile(
    r"(?<![\w.@-])(?:(?:torchrun|torch\.distributed\.\w+)[^\S\n]+(?!slots)\S"
    rf"|(?:{'|'.join(sorted(_NAMES))})[^\S\n]+(?:launch\b|[-$\\]|\S+\.py))"
)
_COMMENT = re.compile(r"""('[^'\n]*'|"[^"\n]*")|(?<!\S)#.*""")
_ACTIVATION = re.compile(r"(source|\.|module|(conda|mamba|micromamba) activate) .*")
_IGNORED = {"$", "export", "env", "exec", "time", "nohup", "set", "echo", "tee", "-m", "-u"}


def is_command(text: str) -> bool:
    return bool(_MENTION.search(_COMMENT.sub(r"\1", text)))


def read_command(draft: Draft, text: str, source: str) -> None:
    """Takes the script's variables and activation, and its launch command."""
    variables: dict[str, str] = {}
    launches: list[tuple[str, list[str]]] = []
    where = source
    try:
        for line, command in shell.commands(text):
            where = f"{source}:{line}"
            start = _launcher_position(command)
            if start is None:
                _read_step(draft, command, variables, where, launched=bool(launches))
                continue
            if not launches:
                _read_prefix(draft, command[:start], variables, where)
            expanded = [w for word in command[start:] for w in shell.expand(word, variables)]
            launches.append((where, expanded))
        if not launches:
            raise Invalid("has no launch command.", "Give the line that starts with torchrun.")
        where, first = launches[0]
        _read_launch(draft, first, where, Path(source).parent)
        _read_others(draft, launches)
    except Invalid as error:
        raise SpecError(error.at(where, "The command")) from None


def _launcher_position(command: list[str]) -> int | None:
    if {"echo", "which", "install", "activate"} & set(command[:2]):
        return None
    names = (PurePosixPath(word).name for word in command[:-1])
    found = (i for i, name in enumerate(names) if name in _NAMES and "=" not in command[i])
    return next(found, None)


def _read_step(
    draft: Draft, command: list[str], variables: dict[str, str], where: str, launched: bool
) -> None:
    if command[0] == "export" or all(map(ASSIGNMENT.fullmatch, command)):
        # After the launch, a variable can matter only to the next node's command.
        _assign(Draft() if launched else draft, command, variables, where)
        return
    text = shell.fill(" ".join(command), variables)
    if not launched and _ACTIVATION.fullmatch(text):
        draft.keys["activate"] = " && ".join(filter(None, (draft.keys.get("activate"), text)))
    elif not launched and (folder := re.fullmatch(r"cd (?:\$HOME|~|(?=/))(/[^$`]*)", text)):
        draft.keys["workdir"] = ("" if text[3] == "/" else "~") + words.unquote(folder[1])
    elif command[0] not in _IGNORED:
        what = f"The command {shown(command[0].partition('=')[0])} was not carried over."
        draft.note(where, what, "Add it to `setup` if needed.")


def _assign(draft: Draft, command: list[str], variables: dict[str, str], where: str) -> None:
    exported = command[0] == "export"
    for word in command[exported:]:
        name, equals, text = word.partition("=")
        if not name.isidentifier() or not (equals or name in variables):
            continue
        value = shell.fill(words.unquote(text, "$$"), variables) if equals else variables[name]
        # A secret is not expanded, so that its value is not written into another key.
        variables[name] = f"${{{name}}}" if is_secret(name, value) else value
        if exported or name in draft.keys.get("env", ()):
            draft.set_variable(name, value, where)


def _read_prefix(draft: Draft, prefix: list[str], variables: dict[str, str], where: str) -> None:
    """What stands before the launcher: variables, an interpreter, `nohup`, `srun` and the like."""
    wrappers = []
    for word in prefix:
        if match := ASSIGNMENT.fullmatch(word):
            value = shell.fill(words.unquote(match[2], "$$"), variables)
            draft.set_variable(match[1], value, where)
        elif PYTHON.fullmatch(word):
            if word not in ("python", "python3"):
                draft.keys["python"] = shell.expand(word, variables)[0]
        elif word not in _IGNORED:
            wrappers.append(word.partition("=")[0])
    if wrappers:
        draft.note(where, f"{shown(' '.join(wrappers))} before the launcher was not carried over.")


def _split(launch: list[str]) -> tuple[str, list[tuple[str, str, str]], list[str]]:
    launcher = PurePosixPath(launch[0]).name
    arguments = launch[2:] if launcher == "accelerate" else launch[1:]
    if launcher == "deepspeed":
        arguments = ["--hostfile" if word == "-H" else word for word in arguments]
    return launcher, *options.parse(arguments)


def _read_launch(draft: Draft, launch: list[str], where: str, folder: Path) -> None:
    launcher, given, script = _split(launch)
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
                draft.note(where, f"`-x {variable}` was not carried over.", fix)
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
    _read_script(draft, ["-m", *script] if "module" in names else script, where)


def _read_named_file(draft: Draft, kind: str, path: Path, where: str) -> None:
    if not os.path.isfile(path):
        draft.note(where, f"{shown(str(path))} is not here.", "Copy it, and add it with --from.")
    elif kind == "hostfile":
        hosts.read_hostfile(draft, read_text(path), str(path))
    else:
        accelerate.read_config(draft, read_text(path), str(path))


def _read_script(draft: Draft, script: list[str], where: str) -> None:
    script = [word for word in script if word not in ("$@", "${@}", "$*")]
    if script and script[0].startswith("$"):
        what = f"The command has {shown(script[0])} before or as its script, with no plain value."
        raise SpecError(Problem(where, what, "Write the value out."))
    for word in script[1:]:
        if re.search(r"^~/|[$`]", word.replace("$$", "")):
            what = f"No shell reads `run`, so the script gets {shown(word)} as it is."
            draft.note(where, what, "Write the value out.")
    draft.keys["run"] = words.join(program([word.replace("$$", "$") for word in script]))


def _read_others(draft: Draft, launches: list[tuple[str, list[str]]]) -> None:
    """With one command for each node, take each one's number of ranks. Otherwise warn."""
    parts = [_split(launch) for _, launch in launches]
    given = [{name: value for _, name, value in each} for _, each, _ in parts]
    same_job = all(script == parts[0][2] for _, _, script in parts)
    if same_job and len(launches) == draft.node_count:
        given.sort(key=lambda each: each.get("node_rank", "").zfill(9))
        procs = [each.get("nproc_per_node", "") for each in given]
        if all(re.fullmatch("[0-9]{1,4}", each) for each in procs):
            draft.procs_by_node = list(map(int, procs))
            return
    for where, _ in launches[1:]:
        draft.note(where, "Only the first launch command was carried over.")
