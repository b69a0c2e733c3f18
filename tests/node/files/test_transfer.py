import hashlib
import os
import socket
import ssl
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from ddplaunch.node.files.transfer import Listener, dial
from ddplaunch.workdir.credentials import make_credentials

CREDENTIALS = make_credentials()


@pytest.fixture
def listener():
    with Listener(CREDENTIALS) as listener:
        listener.offer["addresses"] = ["127.0.0.1"]
        yield listener


def test_a_long_stream_takes_little_memory_and_can_be_answered(listener):
    blocks = [os.urandom(1 << 20), b""] * 100

    def digest():
        with listener.accept(10) as connection:
            state = hashlib.sha256()
            for block in connection.receive_stream():
                state.update(block)
            connection.send(state.digest())

    expected = hashlib.sha256(b"".join(blocks)).digest()
    tracemalloc.start()
    try:
        with ThreadPoolExecutor() as pool, dial(CREDENTIALS, listener.offer) as connection:
            pool.submit(digest)
            connection.send_stream(blocks)
            assert connection.receive() == expected
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


def test_a_stream_that_is_cut_short_is_an_error(listener):
    with dial(CREDENTIALS, listener.offer) as receiver:
        with listener.accept(10) as sender:
            sender.send(b"half")
        stream = receiver.receive_stream()
        assert next(stream) == b"half"
        with pytest.raises(OSError):
            next(stream)


def test_of_several_addresses_one_is_used(listener):
    offer = {**listener.offer, "addresses": ["127.0.0.1", "127.0.0.2", "127.0.0.3"]}
    with dial(CREDENTIALS, offer) as caller, listener.accept(10) as called:
        caller.send(b"hello")
        assert called.receive() == b"hello"
    with pytest.raises(TimeoutError):
        listener.accept(0.1)


def test_a_listener_of_another_run_or_another_node_is_refused(listener):
    with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
        dial(make_credentials(), listener.offer)
    with pytest.raises(OSError, match="does not lead"):
        dial(CREDENTIALS, {**listener.offer, "id": "another"})
    with pytest.raises(TimeoutError):
        listener.accept(0)


@pytest.mark.parametrize("has_its_own", [False, True])
def test_a_caller_without_the_key_gets_nothing(listener, tmp_path, has_its_own):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if has_its_own:
        (tmp_path / "other.pem").write_text(make_credentials())
        context.load_cert_chain(tmp_path / "other.pem")
    received = b""
    plain = socket.create_connection(("127.0.0.1", listener.offer["port"]), 10)
    with suppress(ssl.SSLError, ConnectionError), context.wrap_socket(plain) as caller:
        received = caller.recv(100)
    assert received == b""


def test_a_silent_caller_holds_up_nobody(listener):
    silent = socket.create_connection(("127.0.0.1", listener.offer["port"]))
    with silent, dial(CREDENTIALS, listener.offer), listener.accept(10):
        silent.setblocking(False)
        with pytest.raises(BlockingIOError):  # The listener is still waiting for it.
            silent.recv(1)
