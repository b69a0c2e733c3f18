"""Reads YAML with line numbers. Every scalar stays text, and size and depth are limited."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from ddplaunch.errors import Problem, SpecError
from ddplaunch.spec.invalid import shown

MAX_BYTES = 1 << 20
_MAX_DEPTH = 20
_MAX_EXPANDED = 10 * MAX_BYTES
_VALUE_OVERHEAD = 16
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TAGS = {None, *(f"tag:yaml.org,2002:{t}" for t in ("str", "int", "float", "bool", "seq", "map"))}
_QUOTE = "put quotes around a value that holds `: `, brackets or braces, or starts with a symbol."
_NO_BREAK_SPACE = "\xa0"
_NO_BREAK_PROBLEM = (
    "This line has a no-break space, as text from a web page does.",
    "Retype its spaces.",
)

Location = Sequence[str | int]


@dataclass(frozen=True, slots=True)
class Value:
    content: str | list[Value] | dict[str, Value] | None
    line: int
    size: int = _VALUE_OVERHEAD  # About the bytes that it takes once aliases are written out.
    depth: int = 0

    def plain(self) -> Any:
        if isinstance(self.content, dict):
            return {key: value.plain() for key, value in self.content.items()}
        if isinstance(self.content, list):
            return [value.plain() for value in self.content]
        return self.content

    def line_of(self, location: Location) -> int:
        """The line of the innermost value that was written along `location`."""
        value = self
        for step in location:
            inner = value.content
            if isinstance(inner, dict):
                value = inner.get(str(step), value)
            elif isinstance(inner, list) and isinstance(step, int) and step < len(inner):
                value = inner[step]
        return value.line


def read(path: str | Path, fix: str = "Check the path.") -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SpecError(Problem(str(path), f"Cannot read it: {error.strerror}.", fix)) from None
    if len(data) > MAX_BYTES:
        raise SpecError(Problem(str(path), "It is larger than 1 MB.", "Check that it is the file."))
    return data


def parse(data: bytes, source: str) -> tuple[Value, list[Problem]]:
    """The document and its repeated keys. Raises SpecError where reading cannot go on."""
    composer = _Composer(yaml.parse(data, _LOADER), source)
    try:
        return composer.document(), composer.problems
    except yaml.MarkedYAMLError as error:
        line, what, fix = _syntax_error(error, data)
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        what, fix = f"This is not plain text: {error.reason}.", "Save the file as UTF-8."
    raise SpecError(*composer.problems, Problem(f"{source}:{line}", what, fix))


def _syntax_error(error: yaml.MarkedYAMLError, data: bytes) -> tuple[int, str, str]:
    noticed = error.problem_mark.line if error.problem_mark else 0
    lines = data.splitlines()[: noticed + 1]
    if lines and lines[-1].lstrip(b" ").startswith(b"\t"):
        return noticed + 1, "This line is indented with a tab.", "Use spaces."
    if lines and lines[-1].startswith(b"```"):
        return noticed + 1, "This line is a Markdown fence.", "Remove it."
    for number, line in enumerate(lines, 1):
        if _NO_BREAK_SPACE.encode() in line.partition(b"#")[0]:
            return number, *_NO_BREAK_PROBLEM
    # A bracket, quote or key that never ends is noticed lines later than it was opened.
    if error.context_mark and re.search("flow|quoted|simple key", error.context or ""):
        noticed = error.context_mark.line
    fix = f"Check the indent, write a space after each key's colon, and {_QUOTE}"
    return noticed + 1, f"This is not valid YAML: {error.problem}.", fix


class _Composer:
    """PyYAML's own composer keeps the last of two equal keys, and has no limit on depth."""

    def __init__(self, events: Iterator[Any], source: str) -> None:
        self.events, self.source = events, source
        self.anchors: dict[str, Value] = {}
        self.problems: list[Problem] = []

    def document(self) -> Value:
        root = Value(None, 1)
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._value(next(self.events), 0)
                if root.content is None:
                    root = value
                elif value.content is not None:
                    raise self._fatal(value.line, "A second document starts.", "Remove the `---`.")
        return root

    def _value(self, event: Any, depth: int) -> Value:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                what = f"The alias {shown(f'*{event.anchor}')} has no anchor before it."
                raise self._fatal(line, what, "If it is text, put quotes around it.")
            depth += self.anchors[event.anchor].depth
        if depth > _MAX_DEPTH:
            raise self._fatal(line, f"This is nested over {_MAX_DEPTH} deep.", "Flatten it.")
        if isinstance(event, yaml.AliasEvent):
            return self.anchors[str(event.anchor)]
        if event.tag not in _TAGS:
            self._note(line, "YAML takes a leading `!` for a tag.", "Put quotes around the value.")
        if isinstance(event, yaml.ScalarEvent):
            text = event.value if event.value or event.style else None
            value = Value(text, line, _VALUE_OVERHEAD + len(event.value))
        else:
            value = self._collection(event, line, depth)
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def _collection(self, start: Any, line: int, depth: int) -> Value:
        items, size = [], _VALUE_OVERHEAD
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            items.append(self._value(event, depth + 1))
            size += items[-1].size
            if size > _MAX_EXPANDED:
                raise self._fatal(line, "Aliases make this larger than 10 MB.", "Use fewer.")
        content = self._mapping(items) if isinstance(start, yaml.MappingStartEvent) else items
        return Value(content, line, size, 1 + max((item.depth for item in items), default=0))

    def _mapping(self, items: list[Value]) -> dict[str, Value]:
        own: dict[str, Value] = {}
        merged: dict[str, Value] = {}
        for key, value in zip(items[::2], items[1::2], strict=True):
            if not isinstance(key.content, str):
                self._note(key.line, "This key is not a name.", _QUOTE.capitalize())
            elif key.content.startswith(_NO_BREAK_SPACE):  # It looks indented, and is not.
                self._note(key.line, *_NO_BREAK_PROBLEM)
            elif (name := key.content.strip()) == "<<":
                for base in value.content if isinstance(value.content, list) else [value]:
                    if not isinstance(base.content, dict):
                        self._note(key.line, "`<<` merges keys only.", "Write `<<: *anchor`.")
                        break
                    for inherited, content in base.content.items():
                        merged.setdefault(inherited, content)
            elif name in own:
                what = f"The key {shown(name)} is also on line {own[name].line}."
                self._note(key.line, what, "Keep one of them.")
            else:
                own[name] = value if value.line == key.line else replace(value, line=key.line)
        return merged | own

    def _note(self, line: int, what: str, fix: str) -> None:
        self.problems.append(Problem(f"{self.source}:{line}", what, fix))

    def _fatal(self, line: int, what: str, fix: str) -> SpecError:
        self._note(line, what, fix)
        return SpecError(*self.problems)
