"""A server that, like Tailscale SSH, sends a link as a banner and holds the login meanwhile."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import paramiko
import pytest

from ddplaunch.errors import ClusterError
from ddplaunch.remote.ssh import dialer, session
from ddplaunch.spec.resolved import Node

LINK = "https://login.example.invalid/a/1b2c"
BANNER = f"# Tailscale SSH requires an additional check.\n# To authenticate, visit: {LINK}\x1b[2J\n"


@pytest.fixture
def server(tmp_path):
    """A node, and the event that stands for a visit to the link."""
    visited = threading.Event()

    def serve():
        transport = paramiko.Transport(listener.accept()[0])

        class Holding(paramiko.ServerInterface):
            def check_auth_none(self, *_):
                banner = bytes([paramiko.common.MSG_USERAUTH_BANNER]) + session.pack(BANNER, "")
                transport._send_message(paramiko.Message(banner))
                visited.wait()
                return paramiko.AUTH_SUCCESSFUL

            check_auth_publickey = check_auth_none

        transport.add_server_key(paramiko.ECDSAKey.generate())
        transport.start_server(server=Holding())
        transport.join()
        transport.close()

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:
        listener.settimeout(60)
        thread.submit(serve)
        paramiko.ECDSAKey.generate().write_private_key_file(str(tmp_path / "key"))
        options = (f"UserKnownHostsFile={tmp_path}/known", "StrictHostKeyChecking=accept-new")
        port, key = listener.getsockname()[1], str(tmp_path / "key")
        yield Node("a", "127.0.0.1", ssh_port=port, key=key, ssh_options=options), visited
        visited.set()


def test_the_link_is_shown_and_the_login_goes_on_once_it_is_visited(server):
    node, visited = server

    def tell(text):
        if text.endswith(f"sign in at {LINK}"):
            visited.set()

    dialer.Dialer(None, tell).connect(node).close()
    assert visited.is_set()


def test_a_link_that_nobody_visits_is_in_the_error(server, monkeypatch):
    monkeypatch.setattr(session, "SIGN_IN_SECONDS", -dialer.CONNECT_SECONDS)
    with pytest.raises(ClusterError, match=f"Visit {LINK} and"):
        dialer.Dialer(None, lambda _: None).connect(server[0])
