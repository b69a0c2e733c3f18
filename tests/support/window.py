"""A ddplaunch command on a terminal of 80 by 30."""

import fcntl
import os
import pty
import select
import struct
import termios

import pyte

from tests.support.cluster import wait_until
from tests.support.stage import PATIENCE


class Window:
    def __init__(self, cluster, *args, **keywords):
        self.master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 30, 80, 0, 0))
        env = {"TERM": "xterm", **keywords.pop("env", {})}
        self.process = cluster.start(*args, stdin=slave, stdout=slave, stderr=slave, env=env)
        self.slave = slave
        self.raw = b""
        self._screen = pyte.Screen(80, 30)
        self._stream = pyte.ByteStream(self._screen)

    def rows(self, text):
        while select.select([self.master], [], [], 0)[0]:
            self.raw += (data := os.read(self.master, 1 << 16))
            self._stream.feed(data)
        return [row.rstrip() for row in self._screen.display if text in row]

    def shows(self, text, times=1):
        wait_until(lambda: len(self.rows(text)) >= times, timeout=PATIENCE)

    def type(self, text):
        os.write(self.master, text.encode())

    def close(self):
        os.close(self.master)
        os.close(self.slave)
