"""The relay: holds the ports, dials the other nodes, and carries connections."""

from __future__ import annotations

import asyncio
import os
import socket
import time
from typing import Any, Coroutine, Literal, NamedTuple, TypedDict

from ..rpc.connection import BROKEN, Connection
from ..rpc.protocol import Refused, Reply
from ..rpc.session import Refusal
from ..state.layout import Layout
from ..system.condition import Condition
from ..system.pipes import resize
from . import handoff_socket, keys, ports, ssh
from .listeners import JobSockets, listener
from .ports import LOOPBACK, Holding, Mirrors
from .supervisor_channel import Fault
from .tunnel import CHUNK, Stream, Tunnel

# A caller cannot be told "refused, try again", since its own node has accepted it. So it waits for
# the listener, for as long as torch would have tried.
LISTENER_TIMEOUT = 1800.0
REDIAL_PAUSE = 0.5
HEAD_START = 0.3  # For the report of a break, over the errors that it causes in the ranks.
LINK_PATIENCE = 8.0  # A supervisor dials again, which is quicker than waiting for TCP to.


class Role(TypedDict):
    index: int
    names: list[str]
    public_key: str
    rendezvous: int | None  # The port, where it is fixed.
    patience: float  # The silence after which a tunnel is given up.


class Route(NamedTuple):
    """Pings and checkpoints have tunnels of their own, so that nothing waits behind them."""

    node: int
    carries: Literal["job", "pings", "checkpoints"] = "job"


class Relay:
    def __init__(self, where: Layout, role: Role) -> None:
        self._where = where
        self._handoff = handoff_socket.bind(where)
        self._role = role
        self._me = role["index"]
        self._loop = asyncio.get_running_loop()
        self._crash: asyncio.Future[None] = self._loop.create_future()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._job = JobSockets()
        self._supervisor_ports: list[list[int]] = []
        self._destinations: list[ssh.Destination] = []
        self._dials: dict[Route, asyncio.Task[Tunnel | str]] = {}
        self._tunnels: set[Tunnel] = set()

    async def run(self, channel: socket.socket) -> None:
        """Answer the launcher's requests, then the supervisor's, until `channel` closes."""
        self._owner = Connection(*await asyncio.open_unix_connection(sock=channel))
        self._spawn(self._accept_tunnels())
        requests = self._loop.create_task(self._take_requests())
        done, _ = await asyncio.wait([requests, self._crash], return_when="FIRST_COMPLETED")
        done.pop().result()
        # The supervisor's last messages are still on their way.
        await Condition().until(lambda: not any(t.streams for t in self._tunnels), 1, tick=0.005)

    async def hold(self) -> Holding:
        self._mirrors = Mirrors(self._me == 0, self._role["rendezvous"])
        port = self._role["rendezvous"]
        if self._me and port in self._mirrors.holding["busy"]:
            raise Refusal(
                f"The rendezvous port, {port}, is taken. `network: ssh` needs it on every node.",
                "Leave out `rendezvous.port`, and a free one is picked.",
            )
        keys.authorize(self._where, self._role["public_key"])
        return self._mirrors.holding

    async def connect(self, holdings: list[Holding], destinations: list[ssh.Destination]) -> None:
        self._mirrors.release(ports.deal(holdings), self._me)
        self._mirrors.hold()
        if any(self._mirrors.next_owner() != self._me for _ in range(16)):
            raise Refusal(
                "`network: ssh` cannot steer which ports this node's kernel hands out.",
                "It needs Linux 4.2 or later, and one net.ipv4.ip_local_port_range on all nodes.",
            )
        self._loop.add_reader(self._mirrors.arrivals.fileno(), self._accept)
        self._destinations = destinations
        count = len(destinations)
        others = [Route((self._me + step) % count) for step in range(1, count)]
        if self._me:
            others.insert(count - self._me, Route(0, "pings"))
        for start in range(0, len(others), 4):  # sshd drops logins beyond ten at once.
            batch = others[start : start + 4]
            for route, tunnel in zip(batch, await asyncio.gather(*map(self._tunnel, batch))):
                if isinstance(tunnel, str):
                    raise self._cannot_log_in(route.node, tunnel)

    async def measure(self) -> float:
        """Bytes a second to the next node."""
        index = (self._me + 1) % len(self._destinations)
        tunnel = await self._tunnel(Route(index))
        if isinstance(tunnel, str):
            raise self._cannot_log_in(index, tunnel)
        chunks = 1
        try:
            delay = await asyncio.wait_for(tunnel.time_to_carry(0), 20)
            while True:
                seconds = await asyncio.wait_for(tunnel.time_to_carry(chunks), 20)
                if seconds > 0.05 + 5 * delay or chunks >= 256:
                    return chunks * CHUNK / seconds
                chunks *= 2
        except asyncio.TimeoutError:
            raise Refusal(
                f"The SSH tunnel to {self._role['names'][index]} opened, and then stalled.",
                "Large packets may be lost on the way: lower the nodes' MTU.",
            ) from None

    async def serve(self, guard: int, supervisor_ports: list[list[int]]) -> None:
        if not self._job.guard:
            self._spawn(self._watch_ports())
        self._job.guard, self._supervisor_ports = guard, supervisor_ports

    async def _take_requests(self) -> None:
        while True:
            try:
                requests = await self._owner.receive(float("inf"))
            except BROKEN:
                return
            for request in requests:  # Not awaited, so that we notice at once if the caller leaves.
                self._spawn(self._answer(request["do"], request["with"]))

    async def _answer(self, method: str, arguments: list[Any]) -> None:
        try:
            self._owner.send(Reply(kind="result", value=await getattr(self, method)(*arguments)))
        except Refusal as refusal:
            self._owner.send(Refused(kind="refusal", what=refusal.what, fix=refusal.fix))

    def _cannot_log_in(self, index: int, why: str) -> Refusal:
        return Refusal(
            f"Cannot log in to {self._role['names'][index]} with the run's own key: {why}.",
            "`network: ssh` needs the nodes to reach each other's sshd, which must accept keys"
            " from ~/.ssh/authorized_keys.",
        )

    def _accept(self) -> None:
        try:
            for caller, port in self._mirrors.accept():
                self._spawn(self._forward(caller, port))
        except OSError as error:
            self._crash.set_exception(error)

    async def _forward(self, caller: socket.socket, port: int) -> None:
        began, node = time.monotonic(), self._mirrors.owners.get(port)
        if node is not None:
            await Condition().until(
                lambda: self._supervisor_ports, tick=0.005
            )  # `serve` brings them.
            pings, checkpoints = self._supervisor_ports[node]
            route = Route(
                node, "pings" if port == pings else "checkpoints" if port == checkpoints else "job"
            )
            tunnel = await self._tunnel(route)
            if isinstance(tunnel, Tunnel):
                tunnel.open(port, caller)
                return
            self._report_break(route, tunnel, [began])
        caller.close()

    def _tunnel(self, route: Route) -> asyncio.Task[Tunnel | str]:
        """Dialled again if it has broken. In its place comes the reason why there is none."""
        if route not in self._dials:
            self._dials[route] = self._loop.create_task(self._dial(route))
        return self._dials[route]

    async def _dial(self, route: Route) -> Tunnel | str:
        patience = LINK_PATIENCE if route.carries == "pings" else self._role["patience"]
        client = ssh.Client(self._destinations[route.node], patience)
        if not await client.greeted():
            self._loop.call_later(REDIAL_PAUSE, self._dials.pop, route)
            return client.close()
        tunnel = Tunnel(client.socket.fileno(), client.socket.fileno(), Stream.refuse)

        async def keep() -> None:
            await tunnel.broken
            del self._dials[route]
            cut = [stream.opened for stream in tunnel.streams.values() if not stream.ended]
            self._report_break(route, client.close(), cut)
            await self._close_broken(tunnel)

        self._tunnels.add(tunnel)
        self._spawn(keep())
        return tunnel

    async def _close_broken(self, tunnel: Tunnel) -> None:
        self._tunnels.remove(tunnel)
        await asyncio.sleep(HEAD_START)
        tunnel.close()

    def _report_break(self, route: Route, why: str, opened: list[float]) -> None:
        """`opened` is when each lost connection began. Supervisors dial again, but ranks do not."""
        if opened and route.carries == "job":
            names = self._role["names"]
            what = f"the SSH tunnel from {names[self._me]} to {names[route.node]} broke: {why}"
            self._owner.send(Fault(kind="fault", what=what, since=max(opened)))

    async def _accept_tunnels(self) -> None:
        while True:
            caller, _ = await self._loop.sock_accept(self._handoff)
            self._loop.add_reader(caller.fileno(), self._await_handoff, caller)

    def _await_handoff(self, caller: socket.socket) -> None:
        self._loop.remove_reader(caller.fileno())
        self._spawn(self._serve_tunnel(caller))

    async def _serve_tunnel(self, caller: socket.socket) -> None:
        with caller:
            if not (pipes := handoff_socket.take(caller)):
                return
            for pipe in pipes:
                resize(pipe, ssh.BUFFER)
            tunnel = Tunnel(
                pipes[0], pipes[1], lambda stream: self._spawn(self._connect_to_job(stream))
            )
            tunnel.buffer.write(ssh.GREETING)
            self._tunnels.add(tunnel)
            await tunnel.broken
            for pipe in pipes:
                os.close(pipe)
        await self._close_broken(tunnel)

    async def _connect_to_job(self, stream: Stream) -> None:
        await Condition().until(
            lambda: stream.ended or listener(stream.port), LISTENER_TIMEOUT, tick=0.02
        )
        if not stream.is_open or listener(stream.port) not in self._job:
            stream.refuse()
            return
        connection = socket.socket()
        connection.setblocking(False)
        connection.connect_ex((LOOPBACK, stream.port))
        stream.attach(connection)

    async def _watch_ports(self) -> None:
        """Fail the attempt if the job can get a port that the other nodes would not send here."""
        name, foreign = self._role["names"][self._me], set()
        while True:
            what = None
            for port in self._mirrors.hold():
                if (inode := listener(port)) not in foreign and inode in self._job:
                    what = f"the job on {name} took port {port}, which is not that node's to use"
                else:
                    foreign.add(inode)
            if self._mirrors.next_owner() != self._me:
                what = f"{name} has used up its share of ports, which fewer nodes would make larger"
            if what:
                self._owner.send(Fault(kind="fault", what=what, since=time.monotonic()))
            await asyncio.sleep(1)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.remove(task)
            if (error := task.exception()) and not self._crash.done():
                self._crash.set_exception(error)

        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(ended)
