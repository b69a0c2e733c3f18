"""Whether a script does anything before `import torch` that torch, imported earlier, would miss.

The code is not run, but read in the order in which it would run. In doubt, the start is cold.
The job's python runs this file, beside entry.py.
"""

from __future__ import annotations

import ast
import os
import re
import sys
from importlib.machinery import PathFinder
from typing import Iterable, NamedTuple, Sequence, TypedDict

from .entry import find_top_level, is_local, read_code, read_text

INSTALLED_DEPTH = 3  # How many imports deep an installed package is followed.
INSTALLED_BYTES = 300_000  # How much of each package is read.
_SETS, _SEARCH, _LOADS = "sets a variable", "changes how modules are found", "loads a library"
_PATCHES, _UNREADABLE = "patches a module", "runs code that cannot be read ahead"
_VARIABLES = ("environ", "environb")
_IMPORT_STATE = ("sys.path", "sys.modules", "sys.meta_path", "sys.path_hooks")
_READERS = ("get", "copy", "items", "keys", "values", "index", "count")
_COPIERS = ("dict", "list", "set", "sorted", "len", "str", "repr", "print")
_CALLS = {
    **dict.fromkeys(("putenv", "unsetenv", "load_dotenv"), _SETS),
    **dict.fromkeys(("addsitedir", "setdlopenflags"), _SEARCH),
    **dict.fromkeys(("CDLL", "PyDLL", "LoadLibrary", "dlopen"), _LOADS),
    **dict.fromkeys(("patch", "patch_all", "monkey_patch"), _PATCHES),
    **dict.fromkeys(("exec", "__import__", "import_module", "exec_module"), _UNREADABLE),
    **dict.fromkeys(("run_path", "run_module"), _UNREADABLE),
    "sched_setaffinity": "picks its CPUs",
}
# On torch 2, each of these imports torch._dynamo, which takes as long as torch itself.
_NEEDS_DYNAMO = re.compile(r"DistributedDataParallel|\boptim\b|torch\.compile|\bfsdp\b")
_WRITE = re.compile(
    r"environb?(?:\[([^\n]*?)\] *\+?=(?!=)|\.(?:setdefault|pop)\(\s*([^,)]*)|\.update| *\|=)"
    r"|putenv|dotenv|sys\.path(?:\.|\[:| *\+?=)|sys\.modules\[[^\n]*\] *=(?!=)"
)
_UNREAD_BY_DYNAMO = re.compile(r"""['"](MASTER|NCCL|GLOO|TOKENIZERS|WANDB|HF)_\w+['"]""")


class WarmSafety(TypedDict):
    obstacle: str | None
    needs_dynamo: bool  # It is used, and the script sets nothing that its import might read.
    sources: list[str]  # The files that were read.


def describe(target: Sequence[str], workdir: str) -> WarmSafety:
    _, sources, roots = read_code(target, workdir)
    obstacle = None
    try:
        _Reader([*roots, *sys.path], workdir).read_program(target, sources)
    except _Obstacle as found:
        obstacle = str(found)
    except RecursionError:
        obstacle = "the code before `import torch` is nested too deeply to be read ahead"
    text = "\n".join(sources.values())
    is_safe = all(_UNREAD_BY_DYNAMO.fullmatch("".join(names)) for names in _WRITE.findall(text))
    return {
        "obstacle": obstacle,
        "needs_dynamo": is_safe and bool(_NEEDS_DYNAMO.search(text)),
        "sources": list(sources),
    }


class _Obstacle(Exception):
    pass


class _File(NamedTuple):
    path: str
    is_main: bool
    depth: int  # 0 for the user's own code, 1 for a package that it imports, and so on.
    imported: dict[str, str]  # What each name that an import bound stands for.


class _Reader:
    """Each method returns whether torch is sure to be imported once that code has run."""

    def __init__(self, search: list[str], workdir: str) -> None:
        self._search = search
        self._workdir = workdir
        self._modules: dict[str, bool] = {}
        self._unread: dict[str, list[tuple[list[ast.stmt], _File]]] = {}  # Functions, by name.
        self._used: set[str] = set()
        self._bytes_left = INSTALLED_BYTES

    def read_program(self, target: Sequence[str], sources: dict[str, str]) -> None:
        for path, text in list(sources.items())[:1]:
            parts = target[1].split(".") if target[0] == "-m" else []
            packages = parts if path.endswith("/__main__.py") else parts[:-1]
            file = _File(path, True, 0, {})
            if not self._import(packages, self._search, file):
                self._source(text, file)

    def _source(self, text: str, file: _File) -> bool:
        try:
            return self._block(ast.parse(text).body, file)
        except (SyntaxError, ValueError):
            raise _Obstacle(f"{self._shown(file)} is not Python source that can be read") from None

    def _block(self, statements: Iterable[ast.AST], file: _File) -> bool:
        return any(self._statement(statement, file) for statement in statements)

    def _statement(self, node: ast.AST, file: _File) -> bool:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            return self._import_statement(node, file)
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            self._block([*node.decorator_list, *node.args.defaults], file)
            self._unread.setdefault(node.name, []).append((node.body, file))
            # A decorator may call it, and so may a function that has been read already.
            if not file.depth and (node.decorator_list or node.name in self._used):
                self._use(node.name)
        elif isinstance(node, ast.ClassDef):
            self._block([*node.decorator_list, *node.bases, *node.body], file)
            for special in (n for n in node.body if isinstance(n, ast.FunctionDef)):
                if special.name.startswith("__"):
                    self._unread.setdefault(node.name, []).append((special.body, file))
        elif isinstance(node, ast.If):
            self._expression(node.test, file)
            value = _constant_value(node.test, file)
            branches = {True: [node.body], False: [node.orelse], None: [node.body, node.orelse]}
            return all([self._block(branch, file) for branch in branches[value]])  # noqa: C419
        elif isinstance(node, ast.With):
            return self._block([*node.items, *node.body], file)
        elif isinstance(node, ast.Try):
            first = node.body[0]  # Code before the import may raise, and so skip the import.
            is_alone = len(getattr(first, "names", ())) == 1 or isinstance(first, ast.ImportFrom)
            if is_alone and self._statement(first, file):
                return True
            for block in (node.body + node.orelse, node.handlers, node.finalbody):
                self._block(block, file)
        elif hasattr(node, "cases") or isinstance(getattr(node, "body", None), list):
            for child in ast.iter_child_nodes(node):
                self._statement(child, file)
        else:
            return self._expression(node, file)
        return False

    def _expression(self, root: ast.AST, file: _File) -> bool:
        called = getattr(getattr(root, "value", None), "func", None)
        last = None
        for parent in ast.walk(root):
            for node in ast.iter_child_nodes(parent):
                name = _dotted_name(node, file)
                effect = name and _effect(node, name, parent, file)
                if effect and (effect == _SETS or not file.depth):
                    where = f"{self._shown(file)}:{getattr(node, 'lineno', 0)}"
                    raise _Obstacle(f"{where} {effect} before `import torch`")
                if node is called:
                    last = name
                elif name:
                    self._use(name)
        if name := _dotted_name(root, file):
            self._use(name)
        return bool(last and self._use(last))

    def _use(self, name: str) -> bool:
        """Read each function that goes by this name, since it may now be called."""
        name = name.rpartition(".")[2]
        self._used.add(name)
        bodies = self._unread.pop(name, [])
        return [
            self._block(body, file) and not _may_return_early(body) for body, file in bodies
        ] == [True]

    def _import_statement(self, node: ast.Import | ast.ImportFrom, file: _File) -> bool:
        package, dots = getattr(node, "module", None), getattr(node, "level", 0)
        search = [os.path.normpath(file.path + "/.." * dots)] if dots else self._search
        for alias in node.names:
            name = f"{package}.{alias.name}" if package else alias.name
            top = alias.name.partition(".")[0]
            file.imported[alias.asname or top] = name if alias.asname or package else top
            if self._import(name.split("."), search, file):
                return True
        return False

    def _import(self, parts: list[str], search: list[str], importer: _File) -> bool:
        if search is self._search and parts[:1] == ["torch"]:
            return True
        for part in parts:
            is_top = search is self._search
            spec = find_top_level(part, search) if is_top else PathFinder.find_spec(part, search)
            if not spec:
                break
            path = spec.origin or ""
            if path.endswith(".so") and is_local(path):
                raise _Obstacle(f"{self._shown(importer)} {_LOADS} before `import torch`")
            if path.endswith(".py") and self._module(path, importer):
                return True
            search = list(spec.submodule_search_locations or ())
        return False

    def _module(self, path: str, importer: _File) -> bool:
        if path not in self._modules and not _is_trusted(path):
            depth = 0 if is_local(path) else importer.depth + 1
            if depth == 1:
                self._bytes_left = INSTALLED_BYTES
            if depth and (depth > INSTALLED_DEPTH or self._bytes_left < 0):
                return False
            text = read_text(path)
            self._bytes_left -= len(text)
            self._modules[path] = False
            self._modules[path] = self._source(text, _File(path, False, depth, {}))
        return self._modules.get(path, False)

    def _shown(self, file: _File) -> str:
        return re.sub(f".*-packages/|^{re.escape(self._workdir)}/", "", file.path)


def _is_trusted(path: str) -> bool:
    """The standard library, and numpy, which torch imports itself."""
    return not is_local(path) and not re.search("-packages/(?!numpy/)", path)


def _constant_value(test: ast.expr, file: _File) -> bool | None:
    if _dotted_name(test, file).endswith("TYPE_CHECKING"):
        return False
    is_main = ast.dump(test) == ast.dump(ast.parse("__name__ == '__main__'", mode="eval").body)
    return file.is_main if is_main else None


def _may_return_early(body: list[ast.stmt]) -> bool:
    nodes = (node for statement in body[:-1] for node in ast.walk(statement))
    return any(isinstance(node, (ast.Return, ast.Yield)) for node in nodes)


def _dotted_name(node: ast.AST, file: _File) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted_name(node.value, file)}.{node.attr}"
    return file.imported.get(node.id, node.id) if isinstance(node, ast.Name) else ""


def _effect(node: ast.AST, name: str, parent: ast.AST, file: _File) -> str | None:
    last = name.rpartition(".")[2]
    if last in _VARIABLES or name in _IMPORT_STATE:
        return None if _only_reads(parent, file) else _SETS if last in _VARIABLES else _SEARCH
    if name in ("ctypes.cdll", "ctypes.pydll"):
        return _LOADS
    if isinstance(parent, ast.Call) and node is parent.func:
        if name == "setattr" and parent.args and _is_imported(parent.args[0], file):
            return _PATCHES
        return _CALLS.get(last)
    is_assigned = isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load)
    return _PATCHES if is_assigned and _is_imported(node, file) else None


def _only_reads(parent: ast.AST, file: _File) -> bool:
    if isinstance(parent, ast.Subscript):
        return isinstance(parent.ctx, ast.Load)
    if isinstance(parent, ast.Attribute):
        return parent.attr in _READERS
    if file.depth:  # Packages pass `os.environ` around all the time, nearly always to read it.
        return not isinstance(parent, ast.AugAssign)
    if isinstance(parent, ast.Call):
        return _dotted_name(parent.func, file) in _COPIERS
    return isinstance(parent, (ast.Compare, ast.comprehension, ast.Dict, ast.FormattedValue))


def _is_imported(node: ast.AST, file: _File) -> bool:
    while isinstance(node, ast.Attribute):
        node = node.value
    return isinstance(node, ast.Name) and node.id in file.imported
