"""Hosts: arguments, Horovod's `-H`, hostfiles, and ssh lines in a provider's message."""

from __future__ import annotations

import re
from pathlib import Path

from ddplaunch.errors import Problem, SpecError
from ddplaunch.init import message
from ddplaunch.init.draft import Draft, whole_number
from ddplaunch.init.text import read_text
from ddplaunch.spec import login, ranges, words
from ddplaunch.spec.command import ASSIGNMENT
from ddplaunch.spec.invalid import reported_at

_SLOTS = re.compile(r"([^:@\s]+):(\d{1,3})")
_SSH_PORT = 22


def add_host(draft: Draft, text: str, where: str) -> None:
    """A node as the spec writes it, or `host:slots` where the number is too low for a port."""
    with reported_at(where, "This node"):
        login.logins(text)
    if login.is_ssh_command(text):
        draft.hosts.setdefault(words.join(words.split(text.removeprefix("$"))), None)
        return
    for item in ranges.items(text):
        match = _SLOTS.fullmatch(item)
        if match and int(match[2]) < _SSH_PORT:
            draft.note(where, "A number below 22 after a host was read as slots, not as a port.")
            _add(draft, match[1], int(match[2]), where)
            continue
        if match and int(match[2]) > _SSH_PORT:
            what = f"{match[2]} in {item} was read as the SSH port."
            draft.note(where, what, "If it counts slots, give the hosts with -H.")
        _add(draft, item, None, where)


def add_slots(draft: Draft, text: str, where: str) -> None:
    """Horovod's and MPI's `a:4,b:4`."""
    with reported_at(where, "This node"):
        for item in ranges.items(text):
            host, colon, slots = item.rpartition(":")
            count = whole_number(slots, where, "slots") if colon else 1
            _add(draft, host if colon else item, count, where)


def read_hostfile(draft: Draft, text: str, source: str) -> None:
    lines = {
        f"{source}:{number}": content
        for number, line in enumerate(text.split("\n"), 1)
        if (content := re.sub(r"(^|(?<=\s)|(?<=\d))#.*", "", line).strip())
    }
    if not lines:
        raise SpecError(Problem(source, "It is empty.", "List one host on each line."))
    pasted = {where: found for where, line in lines.items() if (found := message.logins_in(line))}
    if pasted and _is_message(lines, pasted):
        draft.private_files.append(Path(source).absolute())
        fix = "If there is a password among the rest, `up` asks for it."
        draft.note(source, "Only the ssh logins in it were read.", fix)
        lines = {where: lines[where] for where in pasted}
    problems: list[Problem] = []
    for where, line in lines.items():
        try:
            for entry in pasted.get(where, [line]):
                _read_line(draft, entry, where)
        except SpecError as error:
            problems += error.problems
        if len(problems) >= 20:
            break
    if problems:
        raise SpecError(*problems)
    if (beside := Path(source).parent / ".deepspeed_env").is_file():
        read_deepspeed_env(draft, read_text(beside), str(beside))


def read_deepspeed_env(draft: Draft, text: str, source: str) -> None:
    for number, line in enumerate(text.split("\n"), 1):
        where, line = f"{source}:{number}", re.sub(r"(^|\s)#[^'\"]*$", "", line.strip()).strip()
        if match := ASSIGNMENT.fullmatch(re.sub(r"^(?:export\s+)?(\w+)\s*=\s*", r"\1=", line)):
            quoted = re.fullmatch(r"'[^']*'|\"[^\"]*\"", match[2])
            value = words.unquote(match[2], "$$") if quoted else match[2]
            draft.set_variable(match[1], value, where)
        elif line and not line.startswith("#"):
            draft.note(where, "This line was not carried over: it is not NAME=value.")


def _is_message(lines: dict[str, str], pasted: dict[str, list[str]]) -> bool:
    """In a message, a word alone on its line is more likely a password than a host."""
    others = (_host_of(line) for where, line in lines.items() if where not in pasted)
    has_prose = any(" " in line or not line.isascii() for line in others) or any(
        not lines[where].rstrip("`").endswith(found[-1]) for where, found in pasted.items()
    )
    a_word_after_each = [where in pasted for where in lines] == [True, False] * len(pasted)
    return has_prose or (a_word_after_each and len(pasted) > 1)


def _host_of(line: str) -> str:
    """A hostfile's line without its `slots=4` and the like."""
    return " ".join(word for word in _fields(line) if "=" not in word)


def _fields(line: str) -> list[str]:
    return re.sub(r" ?([=,]) ?", r"\1", " ".join(line.split())).split()


def _read_line(draft: Draft, line: str, where: str) -> None:
    if login.is_ssh_command(line):
        return add_host(draft, line, where)
    host, *fields = _fields(line)
    if host in ("-H", "--hosts", "--host") and len(fields) == 1:
        return add_slots(draft, fields[0], where)
    settings = dict(field.lower().partition("=")[::2] for field in fields)
    if "=" in host or not all(settings.values()):
        fix = "Write `host`, `host slots=4` or an ssh command, one on each line."
        raise SpecError(Problem(where, "This line is not a host.", fix))
    if not fields:
        return add_host(draft, host, where)
    slots = settings.pop("slots", None)
    if settings:
        draft.note(where, f"Not carried over: {', '.join(settings)}.")
    return _add(
        draft, host, None if slots is None else whole_number(slots, where, "slots", 0), where
    )


def _add(draft: Draft, host: str, slots: int | None, where: str) -> None:
    with reported_at(where, "This node"):
        login.logins(host)
        ranges.limit(len(draft.hosts) + (host not in draft.hosts))
    if slots and host in ("localhost", "127.0.0.1"):
        host = "local"  # The launchers that count slots start these without SSH.
    if slots == 0:
        draft.note(where, f"{host} was left out: it has no slots.")
    elif host in draft.hosts:
        draft.hosts[host] = (draft.hosts[host] or 1) + (slots or 1)
        draft.note("", f"{host} is listed more than once, so its slots were added up, as MPI does.")
    else:
        draft.hosts[host] = slots
