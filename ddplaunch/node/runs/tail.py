"""Each rank's last lines, picked on the node, where the launcher is far behind its spool."""

from __future__ import annotations

from collections import deque
from typing import Any

from ..rpc.protocol import Decoder, Frame
from ..rpc.session import Session
from ..state import spool
from ..state.layout import Layout

FAR_BEHIND = 4 << 20
LONGEST_LINE = 1 << 16  # A progress bar's can grow for hours.


def last_lines(session: Session, key: str, run: str, offset: int, count: int) -> int | None:
    """Sends them as frames of the spool, and returns where that ended. None if `offset` is near."""
    folder = Layout(key, run).spool
    if (end := spool.end(folder)) - offset < FAR_BEHIND:
        return None
    lines: dict[str, deque[Frame]] = {}
    unfinished: dict[tuple[str, str], Frame] = {}
    position = 0
    while position < end and (piece := spool.read(folder, position, 1 << 22))[1]:
        position = piece[0] + len(piece[1])
        for head, body in Decoder().feed(piece[1]):
            if "source" in head:
                stream = head["source"], head["stream"]
                text = unfinished.pop(stream, Frame({})).body + body
                *whole, rest = text.rsplit(b"\n", count + 1)
                if rest and body:
                    unfinished[stream] = Frame(head, rest[-LONGEST_LINE:])
                elif rest:
                    whole.append(rest)
                kept = lines.setdefault(head["source"], deque(maxlen=count))
                kept.extend(Frame(head, line[-LONGEST_LINE:] + b"\n") for line in whole[-count:])
    for (source, _), frame in unfinished.items():
        lines[source].append(frame)
    frames: list[Any] = [frame for kept in lines.values() for frame in kept]
    for head, body in sorted(frames, key=lambda frame: frame.head["at"]):
        session.send(head, body)
    return position
