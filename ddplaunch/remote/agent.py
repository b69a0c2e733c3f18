"""The launcher's end of an agent: a Python on a node that runs the functions of `node/`."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Concatenate, Generic, ParamSpec, TypeVar, cast

from ddplaunch.errors import ClusterError, Problem
from ddplaunch.node.rpc.protocol import Answer, Decoder, Frame, encode
from ddplaunch.node.rpc.session import Session, Settings
from ddplaunch.remote import bundle
from ddplaunch.remote.transport import Connection, SessionRefused
from ddplaunch.spec.resolved import Node

P = ParamSpec("P")
R = TypeVar("R")

SILENCE = 12.0  # An agent sends a heartbeat every two seconds, so this much silence is a dead link.
FIRST_ANSWER = 30.0  # Start-up files run before the agent starts, and may be slow.


class LinkLost(ClusterError):
    """The way to a node broke. Connecting again may help."""


class Agent:
    """Runs one call at a time. Arguments and results must be JSON values."""

    last_data_at: float | None  # On the monotonic clock.
    _unsent: bytes

    def __init__(self, node: Node, connection: Connection, secrets: dict[str, str]) -> None:
        self.node = node
        self.secrets = secrets
        self.connection = connection
        self.login = connection.login
        self._boot("entered" if node.enter else "local" if node.local else "login", node.workdir)
        try:
            self._channel = connection.open(bundle.command(node))
        except SessionRefused:
            raise
        except OSError as error:
            raise self._lost(f"Could not start a command over SSH: {error}.") from error

    def boot_in_container(self, workdir: str) -> None:
        """The agent has handed its streams to a container. Start anew in there."""
        self._boot("image", workdir)

    def call(
        self, function: Callable[Concatenate[Session, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        return self.begin(function, *args, **kwargs).result()

    def begin(
        self, function: Callable[Concatenate[Session, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Call[R]:
        """Start a call that streams frames, in either direction. Calls may be queued up."""
        missing = bundle.needs(function.__module__) - self._modules
        self._modules |= missing
        request = {"module": function.__module__, "function": function.__name__}
        self.send({**request, "args": args, "kwargs": kwargs}, bundle.pack(missing))
        return Call(self)

    def send(self, head: object, body: bytes = b"") -> None:
        """Send a frame for the running call to `session.receive()`."""
        data, self._unsent = self._unsent + encode(head, body), b""
        try:
            self._channel.send(data)
        except OSError as error:
            raise self._ended() from error

    def receive(self) -> Frame:
        while not self._frames:
            patience = SILENCE if self.last_data_at else FIRST_ANSWER
            try:
                data = self._channel.receive(patience)
            except TimeoutError:
                raise self._lost(f"The node has not answered for {patience:.0f} s.") from None
            except OSError as error:
                raise self._ended() from error
            if not data:
                raise self._ended()
            frames = self._decoder.feed(data)
            self.last_data_at = time.monotonic() if frames or self.last_data_at else None
            self._frames.extend(frame for frame in frames if frame.head)
        return self._frames.popleft()

    def close(self) -> None:
        self._channel.close()

    def _boot(self, shell: str, workdir: str) -> None:
        node, self._in_image = self.node, shell == "image"
        self._modules = bundle.first_modules()
        self._decoder = Decoder()
        self._frames: deque[Frame] = deque()
        self.last_data_at = None
        settings: Settings = {
            "name": node.name,
            "shell": shell,
            "workdir": workdir,
            "activate": node.activate,
            "python": node.python,
            "env": node.env,
            # An engine would copy some of its own variables into what `inspect` shows.
            "secrets": {} if node.image and not self._in_image else self.secrets,
        }
        self._unsent = bundle.boot_script(node, self._in_image) + bundle.first_stage()
        self._unsent += encode({"settings": settings})

    def _lost(self, what: str) -> LinkLost:
        return LinkLost(Problem(self.node.name, what, "Check that `ssh` reaches it, then retry."))

    def _ended(self) -> ClusterError:
        if self.last_data_at:
            return self._lost("The connection closed.")
        said = self._channel.stderr.text().strip()
        if bundle.NO_PYTHON in said and self._in_image:
            what = "The image has no Python 3.8 or later that this user may run."
            fix = "Add one to the image, or give its absolute path as `python`."
        elif bundle.NO_PYTHON in said:
            what = "The node has no Python 3.8 or later."
            fix = "Install one, or give its absolute path as `python`."
        elif self._in_image:
            what = f"The container ended before it ran anything: {said[-500:] or '(no output)'}"
            fix = "Correct `image`. An `--entrypoint` must run its arguments, and leave them stdin."
        elif self.node.enter:
            what = f"`enter` ended before it ran anything: {said[-500:] or '(no output)'}"
            fix = "It must pass on stdin, as `docker exec -i NAME` does, to a running container."
        else:
            what = f"The login works, but did not run our command: {said[-500:] or '(no output)'}"
            fix = "Make `ssh HOST true` succeed. A provider's proxy login may ignore commands."
        return ClusterError(Problem(self.node.name, what, fix))


class Call(Generic[R]):
    """Iterate for what the function passes to `session.send()`; `result()` is what it returns."""

    _result: R

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._done = False

    def __iter__(self) -> Iterator[Frame]:
        while not self._done:
            head, body = self._agent.receive()
            answer = cast(Answer, head)
            if answer["kind"] == "refusal":
                raise ClusterError(Problem(self._agent.node.name, answer["what"], answer["fix"]))
            if answer["kind"] == "item":
                yield Frame(answer["value"], body)
            else:
                self._result, self._done = answer["value"], True

    def result(self) -> R:
        for _ in self:
            pass
        return self._result
