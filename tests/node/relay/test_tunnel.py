"""Two ends of a tunnel, joined by a socket pair in place of OpenSSH."""

import asyncio
import os
import socket
from contextlib import ExitStack, asynccontextmanager

from ddplaunch.node.relay.ports import deal
from ddplaunch.node.relay.tunnel import WINDOW, Tunnel


@asynccontextmanager
async def tunnel():
    """Yields `connect`, which returns both ends of a new connection, and the tunnel's ends."""
    with ExitStack() as stack:
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        one, other = map(stack.enter_context, socket.socketpair())
        opened = asyncio.Queue()
        near = Tunnel(one.fileno(), one.fileno(), None)
        far = Tunnel(other.fileno(), other.fileno(), opened.put_nowait)
        stack.callback(near.close)
        stack.callback(far.close)

        async def program(attach):
            reader, writer = await asyncio.open_connection(*server.getsockname())
            stack.callback(lambda: writer.transport.abort())  # Keeps `writer` alive, too.
            attach(server.accept()[0])
            return reader, writer

        async def connect():
            caller = await program(lambda end: near.open(80, end))
            return caller, await program((await opened.get()).attach)

        yield connect, (near, far)


def run(test):
    asyncio.run(asyncio.wait_for(test(), 30))


async def emptied(tunnels):
    while any(end.streams for end in tunnels):
        await asyncio.sleep(0.01)


def test_many_connections_carry_their_own_bytes_both_ways_and_end_one_way_at_a_time():
    async def exchange(caller, callee, size):
        question, answer = os.urandom(size), os.urandom(size + 1)
        caller[1].write(question)
        caller[1].write_eof()
        assert await callee[0].read() == question
        callee[1].write(answer)
        callee[1].write_eof()
        assert await caller[0].read() == answer

    async def test():
        async with tunnel() as (connect, tunnels):
            sizes = [0, 1, 9, 1000, 1 << 18, WINDOW, WINDOW + 1, 3 * WINDOW]
            await asyncio.gather(*[exchange(*await connect(), size) for size in sizes])
            await emptied(tunnels)

    run(test)


def test_a_program_that_does_not_read_holds_up_only_its_own_caller():
    async def test():
        async with tunnel() as (connect, _):
            (_, flood), (deaf, _) = await connect()
            (_, asking), (hearing, _) = await connect()
            flood.write(bytes(16 * WINDOW))
            for _ in range(300):
                asking.write(b"?")
                assert await hearing.readexactly(1) == b"?"
            assert flood.transport.get_write_buffer_size() > 8 * WINDOW
            await deaf.readexactly(16 * WINDOW)

    run(test)


def test_a_sender_learns_that_the_receiver_has_died():
    async def test():
        async with tunnel() as (connect, tunnels):
            (_, sender), (_, receiver) = await connect()
            sender.write(bytes(16 * WINDOW))
            receiver.transport.abort()
            await emptied(tunnels)
            (ending,) = await asyncio.gather(sender.wait_closed(), return_exceptions=True)
            assert isinstance(ending, ConnectionError)

    run(test)


def holding(busy=(), fixed=(), low=100, high=111):
    return {"low": low, "high": high, "busy": list(busy), "fixed": list(fixed)}


def test_ports_are_dealt_evenly_and_outgoing_ones_are_left_alone():
    assert deal([holding()] * 3) == {101: 2, 103: 0, 105: 1, 107: 2, 109: 0, 111: 1}


def test_a_port_goes_only_to_a_node_for_which_all_the_others_listen():
    head = holding([101, 103, 29500], [29500])
    owners = deal([head, holding([103], [29500]), holding([], [29500], high=109)])
    assert owners == {101: 0, 105: 1, 107: 2, 109: 0, 111: 2, 29500: 0}
