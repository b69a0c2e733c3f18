"""What `run` starts, and whether that declares a local rank option.

The job's python runs this file, since its `sys.path` and its syntax may differ from the agent's.
"""

from __future__ import annotations

import ast
import hashlib
import os
import re
import shutil
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from typing import Iterator, Sequence, TypedDict

MAX_MODULES = 2000
_MAX_SOURCE = 4 << 20
_FLAGS = ("--local_rank", "--local-rank")
_DECLARERS = ("add_argument", "add_option", "option", "Option")
_QUOTED = re.compile(r"""['"](--)?local[-_]rank['"]""")
_NAMES = r"(\([^)]*\)|(?:[\w.,* \t]|\\\n)*)"
_IMPORT = re.compile(rf"(?:^|;)[ \t]*(?:from +(\.*)([\w.]*) +)?import +{_NAMES}", re.MULTILINE)


class Entry(TypedDict):
    kind: str  # "python", "executable" or "missing".
    path: str | None
    sha256: str | None


class Program(TypedDict):
    entry: Entry
    local_rank_flag: str | None


def describe(target: Sequence[str], workdir: str) -> Program:
    """`target` is what the launcher's `spec.command.target` makes of `run`."""
    entry, sources, _ = read_code(target, workdir)
    return {"entry": entry, "local_rank_flag": _flag(sources)}


def read_code(target: Sequence[str], workdir: str) -> tuple[Entry, dict[str, str], list[str]]:
    """The entry, the text of it and of the local modules that it imports, and their search path."""
    mode, name = target
    roots = [workdir, *filter(is_local, sys.path)]
    if mode == "-c":
        digest = hashlib.sha256(os.fsencode(name)).hexdigest()
        entry: Entry = {"kind": "python", "path": None, "sha256": digest}
        code = os.path.join(workdir, "-c")
        return entry, _sources(code, name, roots, {}), roots
    parents: dict[str, str] = {}  # The folder that holds the package of `-m`.
    if mode == "-m":
        kind, path = "python", _module(name, workdir, parents)
    else:
        kind, path = _file(name, workdir, python_only=mode == "script")
    if not path or (kind == "python" and not os.access(path, os.R_OK)):
        return {"kind": "missing", "path": None, "sha256": None}, {}, roots
    text = read_text(path)
    if mode != "-m":
        roots.insert(0, os.path.dirname(os.path.realpath(path)))
    is_source = kind == "python" or re.match("#!.*python", text)
    sources = _sources(path, text, roots, parents) if is_source else {}
    return {"kind": kind, "path": path, "sha256": _digest(path)}, sources, roots


def _file(name: str, workdir: str, python_only: bool) -> tuple[str, str | None]:
    if not name:
        return "missing", None
    path = os.path.abspath(os.path.join(workdir, os.path.expanduser(name)))
    main = os.path.join(path, "__main__.py")
    if os.path.isfile(main):
        return "python", main
    python_only = python_only or name.endswith(".py")
    if os.path.isfile(path):
        return "python" if python_only or not os.access(path, os.X_OK) else "executable", path
    found = None if python_only or "/" in name else shutil.which(name)
    return "executable", found and os.path.abspath(found)


def _module(name: str, workdir: str, parents: dict[str, str]) -> str | None:
    """The file that `python -m` would run. Finding a submodule would import its package."""
    top, *rest = name.split(".")
    if not top:
        return None
    spec = find_top_level(top, [workdir, *sys.path])
    folders = list(spec.submodule_search_locations or ()) if spec else []
    if spec and not folders and not rest:
        return spec.origin if spec.has_location else getattr(spec.loader_state, "filename", None)
    for folder in folders:
        stem = os.path.join(folder, *rest)
        for path in (f"{stem}/__main__.py", f"{stem}.py"):
            if os.path.isfile(path):
                parents[top] = os.path.dirname(folder)
                return path
    return None


def find_top_level(name: str, search: list[str]) -> ModuleSpec | None:
    """Unlike importlib's `find_spec`, this ignores the modules that we have loaded ourselves."""
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
    # An editable install has a finder of its own, which takes no path.
    specs = (f.find_spec(name, search if f is PathFinder else None) for f in finders)
    return next(filter(None, specs), None)


def is_local(folder: str) -> bool:
    library = os.path.dirname(os.__file__)
    return not folder.startswith(library) and not re.search("(site|dist)-packages", folder)


def _sources(path: str, text: str, roots: list[str], parents: dict[str, str]) -> dict[str, str]:
    """The entry, then the local modules that it imports. Parsing them all would take seconds."""
    sources = {path: text}
    waiting = [path]
    tried = set()
    for importer in waiting:
        for dots, parts in _imports(sources[importer]):
            if dots:
                bases = [os.path.normpath(importer + "/.." * dots)]
            else:
                bases = [parents[parts[0]]] if parts[0] in parents else roots
            for stem in (os.path.join(base, *parts) for base in bases):
                if stem not in tried and len(sources) < MAX_MODULES:
                    tried.add(stem)
                    for module in (f"{stem}/__init__.py", f"{stem}.py"):
                        if module not in sources and os.path.isfile(module):
                            sources[module] = read_text(module)
                            waiting.append(module)
    return sources


def _imports(text: str) -> Iterator[tuple[int, list[str]]]:
    """The leading dots and the name of each module that may be loaded, packages included."""
    for dots, package, names in _IMPORT.findall(text):
        for name in re.findall(r"(?:^\(?|,)[\s\\]*([\w.]*)", re.sub("#.*", "", names)):
            parts = [part for part in f"{package}.{name}".split(".") if part]
            for length in range(0 if dots else 1, len(parts) + 1):
                yield len(dots), parts[:length]


def _flag(sources: dict[str, str]) -> str | None:
    for number, (path, text) in enumerate(sources.items()):
        if not _QUOTED.search(text):
            continue
        try:
            tree = ast.parse(text)
        except (SyntaxError, ValueError):
            continue
        others = "\n".join(source for other, source in sources.items() if other != path)
        live = _run_when_imported(tree, _imported_names(path, others)) if number else tree.body
        for flag in _declarations(live):
            return flag
    return None


def _imported_names(path: str, importers: str) -> set[str]:
    """The names that other modules take from this one."""
    module = re.escape(os.path.basename(re.sub(r"(/__init__)?\.py$", "", path)))
    imported = " ".join(re.findall(rf"from +[\w.]*\b{module} +import +{_NAMES}", importers))
    aliases = "|".join([module, *re.findall(rf"\b{module} +as +(\w+)", importers)])
    names = re.findall(r"\w+", importers if "*" in imported else imported)
    return {*names, *re.findall(rf"\b(?:{aliases})\.(\w+)", importers)}


def _run_when_imported(tree: ast.Module, used: set[str]) -> list[ast.stmt]:
    """The statements that an importer can reach: no `__main__` block, and no unused function."""
    live: list[ast.stmt] = []
    defined: dict[str, ast.stmt] = {}
    for statement in tree.body:
        if isinstance(statement, (ast.FunctionDef, ast.ClassDef)) and statement.name not in used:
            defined[statement.name] = statement
        elif not (isinstance(statement, ast.If) and "'__main__'" in ast.dump(statement.test)):
            live.append(statement)
    for statement in live:
        names = (node.id for node in ast.walk(statement) if isinstance(node, ast.Name))
        live.extend([defined.pop(name) for name in names if name in defined])
    return live


def _declarations(statements: list[ast.stmt]) -> Iterator[str]:
    nodes = [node for statement in statements for node in ast.walk(statement)]
    declarers = set(_DECLARERS)
    for node in nodes:
        if isinstance(node, ast.Assign) and _name(node.value) in _DECLARERS:
            declarers.update(map(_name, node.targets))
    for node in nodes:
        if isinstance(node, ast.Call):
            words = [word.value for word in node.args if isinstance(word, ast.Constant)]
            if _name(node.func).startswith("DEFINE_"):  # absl names a flag without its dashes.
                yield from (flag for flag in _FLAGS if words[:1] == [flag[2:]])
            elif _name(node.func) in declarers:
                yield from (flag for flag in _FLAGS if flag in words)


def _name(node: ast.AST) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", None) or type(node))


def read_text(path: str) -> str:
    with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read(_MAX_SOURCE)
    return ""


def _digest(path: str) -> str | None:
    digest = hashlib.sha256()
    with suppress(OSError), open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
        return digest.hexdigest()
    return None  # A program may be executable without being readable.
