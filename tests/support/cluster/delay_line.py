"""`delay_line.py SECONDS TAP TAP` carries frames between two taps, late. It needs no netem."""

import collections
import fcntl
import os
import select
import struct
import sys
import time

TUNSETIFF, TAP_WITHOUT_HEADERS = 0x400454CA, 0x1002


def open_tap(name):
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITHOUT_HEADERS))
    return tap


def carry(delay, one, other):
    travelling = collections.deque()
    while True:
        wait = max(0, travelling[0][0] - time.monotonic()) if travelling else None
        for tap in select.select([one, other], [], [], wait)[0]:
            destination = other if tap == one else one
            travelling.append((time.monotonic() + delay, destination, os.read(tap, 65536)))
        while travelling and travelling[0][0] <= time.monotonic():
            os.write(*travelling.popleft()[1:])


if __name__ == "__main__":
    taps = [open_tap(name) for name in sys.argv[2:]]
    print("ready", flush=True)
    carry(float(sys.argv[1]), *taps)
