"""Carries lines between the launcher and a rank that waits at a breakpoint."""

from __future__ import annotations

import socket
from contextlib import suppress

from ..in_job.debugger import PROMPTED
from ..rpc.session import Refusal, Session

PATIENCE = 5.0


def converse(session: Session, ticket: str) -> None:
    """Sends pdb's output, with whether it then wants a line. Returns when the rank continues."""
    address, _, secret = ticket.partition(":")
    with socket.socket(socket.AF_UNIX) as rank, suppress(ConnectionError):
        rank.settimeout(PATIENCE)
        try:
            rank.connect("\0" + address)
            rank.sendall(f"{secret}\n".encode())
            data = rank.recv(1 << 16)
        except socket.timeout:
            what = "The rank is busy, or another command has its debugger."
            raise Refusal(what, "Leave that one with Ctrl-D, and try again.") from None
        rank.settimeout(None)
        while data:
            session.send(data.endswith(PROMPTED), data.rstrip(PROMPTED))
            if data.endswith(PROMPTED):
                rank.sendall(session.receive().body)
            data = rank.recv(1 << 16)
