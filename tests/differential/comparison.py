"""How an outcome differs from torchrun's."""

import difflib
import hashlib
import re
from fnmatch import fnmatch

SHOWN = 30  # Lines of one difference.
TORCHS_CLOCK = r"(?<=\[[IWE])\d+ \d\d:\d\d:\d\d\.\d+"  # In the warnings of its C++ code.


def differences(case, expected, found):
    """Little is masked, since our own scripts print no pid, port, time or run id."""
    listed = [
        f"{field}: {getattr(found, field)}, not {getattr(expected, field)}"
        for field in ("exit_code", "first_failure", "survivors")
        if getattr(found, field) != getattr(expected, field)
    ]
    for name in sorted({*expected.output, *found.output}):
        ours, theirs = (_lines(case, side.output.get(name, b"")) for side in (found, expected))
        if ours != theirs and not (case.may_lose_lines and _is_part_of(ours, theirs)):
            listed.append(_diff(name, theirs, ours))
    ours, theirs = _files(case, found), _files(case, expected)
    listed += [f"missing: {name}" for name in sorted(theirs.keys() - ours)]
    listed += [f"extra: {name}" for name in sorted(ours.keys() - theirs)]
    changed = (name for name in sorted(ours.keys() & theirs) if ours[name] != theirs[name])
    return listed + [_diff(name, theirs[name], ours[name]) for name in changed]


def _masked(case, text):
    for pattern in (TORCHS_CLOCK, *case.varies):
        text = re.sub(pattern, "…", text)
    return text


def _lines(case, data):
    data = re.sub(rb"\r[^\r\n]*\r", b"", data) if case.adds_bars else data
    return _masked(case, data.decode(errors="surrogateescape")).splitlines(keepends=True)


def _files(case, outcome):
    files = {}
    for name, data in sorted(outcome.files.items()):
        if any(fnmatch(name.rpartition(" ")[0], glob) for glob in case.opaque):
            lines = ["opaque"]
        else:
            lines = [hashlib.sha256(data).hexdigest()] if b"\0" in data else _lines(case, data)
        files.setdefault(_masked(case, name), []).extend(lines)  # Two names may become one.
    return files


def _is_part_of(some, lines):
    rest = iter(lines)
    return all(line in rest for line in some)


def _diff(name, expected, found):
    lines = list(difflib.unified_diff(expected, found, n=0))[2:]
    changes = [f"  {line[0]} {line[1:]!a:.300}" for line in lines if line[0] != "@"]
    return "\n".join([f"{name} (- torchrun, + ddplaunch):", *changes[:SHOWN]])
