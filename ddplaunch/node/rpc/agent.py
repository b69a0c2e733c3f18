"""Runs the launcher's calls, one at a time, until it leaves."""

from __future__ import annotations

import json
import os
import select
import signal
import threading
import zlib
from typing import Any

from ..system import container_init
from .protocol import Answer
from .session import Refusal, Session, leave

HEARTBEAT = 2.0


def serve(sources: dict[str, str]) -> None:
    session = Session(sources)
    signal.signal(signal.SIGHUP, leave)
    try:
        with session.cleanup:
            session.write({})
            session.settings = session.receive().head["settings"]
            if session.settings["shell"] == "image":
                container_init.fork()
            threading.Thread(target=_send_heartbeats, args=(session,), daemon=True).start()
            while not session.is_over:
                request, modules = session.receive()
                if modules:
                    sources.update(json.loads(zlib.decompress(modules)))
                session.write(_answer(session, request))
    finally:
        os._exit(0)  # Any other status would make the shell try the next Python.


def _answer(session: Session, request: dict[str, Any]) -> Answer:
    try:
        module = __import__(request["module"], fromlist=["_"])
        function = getattr(module, request["function"])
        return {"kind": "result", "value": function(session, *request["args"], **request["kwargs"])}
    except Refusal as refusal:
        what, fix = refusal.what, refusal.fix
    except OSError as error:
        what = f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}."
        fix = "Check that path's permissions and its disk's free space." if error.filename else ""
    except Exception:
        import traceback

        what, fix = traceback.format_exc(), "This is a bug in ddplaunch: please report it."
    return {"kind": "refusal", "what": session.redact(what), "fix": session.redact(fix)}


def _send_heartbeats(session: Session) -> None:
    """Show the launcher that the link lives, and interrupt the running call when it leaves."""
    stdin = select.poll()
    stdin.register(0, select.POLLRDHUP)
    try:
        while not stdin.poll(HEARTBEAT * 1000):
            session.write({})
    finally:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGHUP)
