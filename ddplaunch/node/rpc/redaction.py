"""Putting a secret's name in the place of its value."""

from __future__ import annotations

import json
import os
import re
from functools import lru_cache
from typing import Iterator

SHORTEST = 4  # Hiding every "1" would garble the text, and give the value away.
PART_AT_A_CUT = 6  # So much of a value's start or end is hidden where the text was cut short.
PART_ANYWHERE = 16
_CUT = re.compile(r"\s*\Z|\.\.\.|[…\ufffd]")


def redact(text: str, secrets: dict[str, str]) -> str:
    """Hide each value, each of its lines, their escaped forms, and what a cut has left of them."""
    spans = []
    backwards = text[::-1]
    for name, value in secrets.items():
        for form in _forms(value):
            spans += [(start, end, name) for start, end in _beginnings(text, form)]
            ends = _beginnings(backwards, form[::-1], is_path=form[0] in "/~")
            spans += [(len(text) - end, len(text) - start, name) for start, end in ends]
            if len(text) >= PART_ANYWHERE and text in form:
                spans.append((0, len(text), name))
    pieces, done = [], 0
    for start, end, name in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= done:
            pieces += [text[done:start], f"<{name}>"]
        done = max(done, end)
    return "".join(pieces) + text[done:]


def whole(value: str) -> str:
    """A pattern for the value. A plain word such as "online" is not found inside another."""
    edge = r"\b" if len(value) < 12 and (value.isalpha() or value.isdigit()) else ""
    return edge + re.escape(value) + edge


def _beginnings(text: str, form: str, is_path: bool = False) -> Iterator[tuple[int, int]]:
    """Where `text` holds `form`, or a first part of it that is too long to be chance."""
    is_path = is_path or form[0] in "/~"  # Other paths begin and end as this one does.
    if form[:PART_AT_A_CUT] not in text:
        return
    yield from (match.span() for match in re.finditer(whole(form), text))
    for match in re.finditer(f"(?={re.escape(form[:PART_AT_A_CUT])})", text):
        start = match.start()
        length = len(os.path.commonprefix([form, text[start : start + len(form)]]))  # noqa: RUF071
        is_long = length >= PART_ANYWHERE and not is_path
        if length < len(form) and (is_long or _CUT.match(text, start + length)):
            yield start, start + length


@lru_cache(maxsize=None)
def _forms(value: str) -> set[str]:
    """Escaped up to twice, as by the repr of an error that quotes JSON."""
    forms = {value, *map(str.strip, value.splitlines())}
    forms = {form for form in forms if len(form.strip()) >= SHORTEST}
    for _ in range(2):
        forms |= {escaped for form in forms for escaped in _escaped(form)}
    return forms


def _escaped(text: str) -> Iterator[str]:
    from urllib.parse import quote, quote_plus  # Slow to import, and rarely needed.

    data = os.fsencode(text)
    yield data.decode(errors="replace")
    yield text.replace("'", "'\"'\"'")  # Inside a shell's quotes.
    yield from (quote(data), quote(data, safe=""), quote_plus(data))
    yield from (json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False))
    # A repr escapes a single quote only if the whole string also has a double one.
    yield from (repr(text)[1:-1], ascii(text)[1:-1], repr(data)[2:-1])
    yield from (repr(text + '"')[1:-2], ascii(text + '"')[1:-2], repr(data + b'"')[2:-2])
