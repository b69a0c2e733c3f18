"""What torchrun starts for each rank: it hands torchrun's variables to the supervisor, and stays.

The supervisor starts the worker itself. So the user's arguments never cross torchrun's parser, and
torchrun, which sees no worker end, never signals one nor takes its store away early.
"""

import _socket  # Quicker to import than `socket`.
import os
import sys


def main() -> None:
    try:
        with open("/proc/self/comm", "w") as name:  # Out of the way of a `killall python`.
            name.write("ddplaunch-shim")
    except OSError:  # Some sandboxes do not allow it.
        pass
    address, token = os.environ["DDPLAUNCH_SHIM"].split()
    with open("/proc/self/environ", "rb") as variables:
        text = variables.read()
    supervisor = _socket.socket(_socket.AF_UNIX)
    supervisor.connect("\0" + address)
    supervisor.sendall(f"{token} shim {os.environ['LOCAL_RANK']}\n".encode() + text)
    supervisor.shutdown(_socket.SHUT_WR)
    supervisor.recv(1)
    sys.exit(1)


if __name__ == "__main__":
    main()
