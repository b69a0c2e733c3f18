"""The first code to run on a node: it makes the modules that arrive over stdin importable."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


class Importer:
    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self.sources:
            return None
        is_package = any(other.startswith(name + ".") for other in self.sources)
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        exec(compile(self.sources[name], name.replace(".", "/") + ".py", "exec"), vars(module))


def boot(sources: dict[str, str]) -> None:
    sys.meta_path.insert(0, Importer(sources))
    __import__("ddplaunch.node.rpc.agent", fromlist=["serve"]).serve(sources)
