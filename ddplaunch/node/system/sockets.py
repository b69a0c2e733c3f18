"""Listening for other nodes, whichever address and family they come by."""

from __future__ import annotations

import socket


def listen_everywhere(port: int = 0) -> socket.socket:
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", port), family=family, backlog=4096, dualstack_ipv6=both)
