"""What torchrun starts for each rank: it hands torchrun's variables to the supervisor, and stays.

The supervisor starts the worker itself. So the user's arguments never cross torchrun's parser, and
torchrun, which sees no worker end, never signals one nor takes its store away early.
"""

import _socket  # Quicker to import than `socket`.
import sys


def main(control: str) -> None:
    with open("/proc/self/environ", "rb") as variables:
        data = variables.read()
    supervisor = _socket.socket(_socket.AF_UNIX)
    supervisor.connect("\0" + control)
    supervisor.sendall(b"shim %d\n%s" % (len(data), data))
    supervisor.recv(1)
    sys.exit(1)


if __name__ == "__main__":
    main(sys.argv[1])
