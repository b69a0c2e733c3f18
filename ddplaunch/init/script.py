"""A launch script or command: converted if nothing is lost by that, and else kept as `launch`."""

from __future__ import annotations

import copy
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

from ddplaunch.errors import Problem, SpecError
from ddplaunch.init import project, stand_ins
from ddplaunch.init.convert import convert
from ddplaunch.init.draft import Draft, is_secret
from ddplaunch.init.text import read_text
from ddplaunch.spec import command, values, words
from ddplaunch.spec.invalid import Invalid

# A name alone is not enough: a host may be named `deepspeed`, or a message may mention it.
_TORCHRUN = (
    r"(?<![\w.@-])(?:(?:torchrun|torch\.distributed\.(?:run|launch))(?:[ \t]+(?!slots)\S|[\"')])"
    r"|deepspeed[ \t]+(?:[-$\"]|\S+\.py)"
    r"|accelerate +launch|(?:llamafactory-cli|lmf) +train|swift +(?:sft|pt|rlhf)|tune +run)"
)
_OTHER_LAUNCHER = r"(?<![\w.@-])(?:horovodrun|mpirun|mpiexec)[ \t]+(?:[-$\"]|\S+\.py)"
_ELSEWHERE = (
    rf"(?<![\w.-])(ssh|pdsh|mpirun|mpiexec|(?:docker|podman) (?:run|exec)) .{{0,999}}{_TORCHRUN}"
)
_SHEBANG = re.compile(r"#!.*?\b(?:(zsh)|(?:ba|da|k)?sh)\b( +-[a-z]+\b)?")
_SUFFIXES = (".sh", ".bash", ".slurm", ".sbatch")
_ACTIVATES = r"(conda|mamba) activate|module load|uv (run|sync)|(?<!\.venv/bin)[/ ]activate\b"
_RANKS = r"(?:--nproc[-_]per[-_]node[= ]+|\bNPROC_PER_NODE=)[\"']?([^\s\"');]*)"
_RANK_IS_FIRST = r"(?i)(node|machine).rank[= ]+\"?\$\{?1\b"
_GPUS = r"\bCUDA_VISIBLE_DEVICES=[\"']?([\d,]+|\$)"
_VARIABLE = re.compile(r"""(?<![\w.$-])([A-Z_][A-Z0-9_]*)=("[^"\n]+"|'[^'\n]+'|[^\s;&|'"]+)""")
# What may keep code from working as `launch`: its sign, the cause and the fix.
_PITFALLS = (
    (r"tune +run +\w", "`tune run` starts no torchrun without an option.", "Add --nnodes 1 to it."),
    (
        r"--node.rank[= ]0[\s\S]*--node.rank[= ]1",
        "It has a command for each node, and every node runs all of it.",
        "Keep one, unless a condition chooses.",
    ),
    ("\xa0", "It has a no-break space, as text from a web page does.", "Retype its spaces."),
    (r"git clone", "The workdir lasts, so a second `git clone` fails.", "Clone only if need be."),
)


def is_script(text: str, source: str) -> bool:
    return bool(_SHEBANG.match(text.lstrip())) or source.endswith(_SUFFIXES)


def names_launcher(text: str) -> bool:
    return bool(re.search(f"{_TORCHRUN}|{_OTHER_LAUNCHER}", _code(text)))


def read_command(draft: Draft, text: str, where: str) -> None:
    """A script with its arguments, or a whole launch command."""
    launches = names_launcher(_with_scripts(draft, text))
    try:
        run = command.program(command.arguments(text))
    except Invalid as error:
        if not launches:
            raise SpecError(error.at(where, "The command")) from None
    else:
        if not launches or run[0].endswith(".py") or run[0] == "-m":
            return draft.set_job("run", words.join(run))
    return read_script(draft, text, where)


def read_script(draft: Draft, text: str, source: str, file: Path | None = None) -> None:
    seen = _with_scripts(draft, text)
    if not seen.strip():
        raise SpecError(Problem(source, "It has no command.", "Check that it is the file."))
    if elsewhere := re.search(_ELSEWHERE, seen):
        what = f"It starts its launcher through {elsewhere[1]}, out of ddplaunch's reach."
        raise SpecError(Problem(source, what, "Give only the part that runs on one node."))
    can_launch = re.search(_TORCHRUN, seen) or not re.search(_OTHER_LAUNCHER, seen)
    trial = copy.deepcopy(draft)
    trial.whole = True
    try:
        convert(trial, text, source)
    except SpecError:
        if trial.whole or not can_launch:
            raise
    if trial.whole or not can_launch:
        vars(draft).update(vars(trial))
        return
    draft.hosts = trial.hosts  # Of a hostfile that the command names.
    _read_signs(draft, seen, source)
    code = _call(draft, text, file) or _copy(draft, text, source)
    lines = stand_ins.definitions(draft, seen, source)
    positions = set(re.findall(r"(?<!print )\$\{?([1-9])", _code(text)))
    if re.search(_RANK_IS_FIRST, _code(text)):
        lines.append('set -- "$NODE_RANK" "$@"')
        positions.discard("1")
    if positions:
        what = f"It reads its arguments, up to ${max(positions)}."
        draft.note(source, what, "Write in `launch` those that it needs.")
    draft.set_job("launch", "\n".join([*lines, command.with_arguments(code) if lines else code]))


def without_secrets(draft: Draft, code: str, where: str) -> str:
    def replace(match: re.Match[str]) -> str:
        name, value = match.groups()
        is_written = value[0] == "'" or re.fullmatch(r"[^$`]*|.?\$\{\w+:?-[^$`]+\}.?", value)
        if not is_written or not is_secret(name, value):
            return match[0]
        draft.forward(name, where)
        return f'{name}="${name}"'

    return _VARIABLE.sub(replace, code)


def _read_signs(draft: Draft, code: str, where: str) -> None:
    if not re.search(_TORCHRUN, code):
        what = "No torchrun was seen in it, and `launch` fails unless it starts one."
        draft.note(where, what, "Start the script with torchrun there, or put it in `run`.")
    for sign, what, fix in _PITFALLS:
        if re.search(sign, code):
            draft.note(where, what, fix)
    draft.own_environment |= bool(re.search(_ACTIVATES, code))
    if len(gpus := set(re.findall(_GPUS, code))) == 1 and "$" not in (listed := gpus.pop()):
        draft.set_variable("CUDA_VISIBLE_DEVICES", listed, where)
    counts = {count for count in re.findall(_RANKS, code) if "NPROC_PER_NODE" not in count}
    if len(counts) == 1 and (count := counts.pop()).isdecimal():
        draft.carry("procs", values.number(1, values.MAX_GPUS), count, where, "nproc_per_node")
    else:
        what = "Under `launch`, each GPU gets one rank, whatever the script asks for."
        draft.note(where, what, "Set `procs` for another number.")


def _call(draft: Draft, text: str, file: Path | None) -> str | None:
    """The command for a file that the nodes will have, and that a shell can read as it is saved."""
    if not file or not file.is_file() or not project.can_copy(draft.project):
        return None
    name = project.path_inside(draft.project, file.resolve())
    if not name or file.read_bytes().rstrip(b"\n") != text.rstrip("\n").encode():
        return None
    shell, flags = match.groups("") if (match := _SHEBANG.match(text)) else ("", "")
    return f"{shell or 'bash'}{flags} {shlex.quote('./' * name.startswith('-') + name)}"


def _copy(draft: Draft, text: str, where: str) -> str:
    if re.search(r"\$\{?(0|BASH_SOURCE)", text):
        what = "Its text is in `launch`, where `$0` is not its path."
        draft.note(where, what, "Save it in the project, as UTF-8 with Unix line ends, and repeat.")
    code = re.sub(r"(?<= \\)[ \t]+$", "", text.strip().removeprefix("$ "), flags=re.MULTILINE)
    return without_secrets(draft, code, where)


def _with_scripts(draft: Draft, text: str) -> str:
    """The code of `text`, after that of the project's scripts that it names."""
    texts = [_code(text)]
    for name in dict.fromkeys(re.findall(r"[\w./-]+", texts[0])):
        if name.endswith(_SUFFIXES) and os.path.isfile(file := draft.project / name):
            with suppress(SpecError):
                texts.insert(0, _code(read_text(file)))
    return "\n".join(texts)


def _code(text: str) -> str:
    """Without comments, and with continued lines joined."""
    return re.sub(r"""('[^'\n]*'|"[^"\n]*")|(?<!\S)#.*|\\[ \t]*\n""", r"\1", text)
