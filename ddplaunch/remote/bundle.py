"""How the code in `node/` gets to a node: a command that finds a Python, and what it reads."""

from __future__ import annotations

import json
import os
import re
import shlex
import sys
import threading
import zlib
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from ddplaunch.spec.resolved import Node

P = ParamSpec("P")
R = TypeVar("R")

NO_PYTHON = "ddplaunch found no python"
READER = 'read -r line && eval "$(printf %b "$line")"'
_ROOT = Path(__file__).parents[2]
_AGENT = "ddplaunch.node.rpc.agent"
_IMPORT = re.compile(r"^ *from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_USUAL_PYTHONS = "python3 python /opt/conda/bin/python ~/miniconda3/bin/python"


def _once(function: Callable[P, R]) -> Callable[P, R]:
    """Like `cache`, but threads that call at the same moment wait for one result."""
    remembered: Callable[..., R] = cache(function)
    turn = threading.Lock()

    @wraps(function)
    def ask(*args: P.args, **kwargs: P.kwargs) -> R:
        with turn:
            return remembered(*args, **kwargs)

    return ask


def command(node: Node) -> str:
    """Runs `boot_script`, which comes on stdin. Every login shell reads this line alike."""
    return f"{node.enter or 'exec'} sh -c '{READER}'"


def boot_script(node: Node, in_image: bool = False) -> bytes:
    """One line of shell code that starts the agent with the first Python 3.8+ that it finds.

    That need not be the job's python, which `setup` may have yet to create. A Python that does not
    fit fails before it reads stdin; the agent itself ends with 0 or by a signal.
    """
    fits = "import sys,zlib,json,_ctypes;assert sys.version_info>=(3,8)"
    reader = f"{fits};exec(zlib.decompress(sys.stdin.buffer.read({len(first_stage())})))"
    agent = f'"$1" -IS -X utf8 -c "{reader}" ddplaunch'
    if in_image:  # `docker stop` signals only the container's first process.
        agent = f'"$1" -ISc "{fits}" && exec {agent}'
    is_ours = node.local and not node.enter and not in_image
    pythons = shlex.quote(sys.executable) if is_ours else _USUAL_PYTHONS
    find = "echo; command -v python3 || command -v python"
    script = f"""
        start() {{ {agent}; s=$?; [ $s -gt 0 -a $s -lt 128 ] || exit $s; }}
        for python in {pythons} {shlex.quote(node.python or "")}; do start "$python"; done
        activate={shlex.quote(node.activate or "")}
        ask() {{ TMUX=/dev/null/x "$@" | tail -n 1; }}
        case $SHELL in
          *csh) start "$(echo 'exec sh -c "{find}"' | ask $SHELL -i)";;
          *) start "$(ask env A="$activate" ${{SHELL:-sh}} -lic 'eval "$A"; {find}' </dev/null)";;
        esac
        echo {NO_PYTHON} >&2
    """
    return os.fsencode(script.replace("\\", "\\\\").replace("\n", "\\n") + "\n")


@_once
def first_stage() -> bytes:
    sources = {name: _source(name) for name in needs(_AGENT)}
    return zlib.compress(f"{_source('ddplaunch.node.rpc.boot')}\nboot({sources!r})".encode())


def first_modules() -> frozenset[str]:
    return needs(_AGENT)


@_once
def pack(modules: frozenset[str]) -> bytes:
    sources = {name: _source(name) for name in modules}
    return zlib.compress(json.dumps(sources).encode()) if sources else b""


@_once
def needs(module: str) -> frozenset[str]:
    """`module`, its packages, and every module that these import, anywhere in their text."""
    found: set[str] = set()
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name in found or name not in _files():
            continue
        found.add(name)
        waiting.append(name.rpartition(".")[0])
        package = _files()[name].parent.parts
        for dots, target, members in _IMPORT.findall(_source(name)):
            base = ".".join(filter(None, (*package[: len(package) + 1 - len(dots)], target)))
            waiting += [base, *(f"{base}.{member}" for member in re.findall(r"\w+", members))]
    return frozenset(found)


@cache
def _files() -> dict[str, Path]:
    """Each module that can travel, and its file under the root."""
    paths = (path.relative_to(_ROOT) for path in _ROOT.glob("ddplaunch/node/**/*.py"))
    files = {".".join(p.with_suffix("").parts).removesuffix(".__init__"): p for p in paths}
    return {"ddplaunch": Path("ddplaunch/__init__.py"), **files}


@cache
def _source(module: str) -> str:
    return "" if module == "ddplaunch" else (_ROOT / _files()[module]).read_text(encoding="utf-8")
