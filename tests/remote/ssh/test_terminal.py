"""The password prompt, on a real terminal."""

import os
import pty
import select
import termios

import pytest

from tests.support.cluster import wait_until
from tests.support.cluster.cluster import DDPLAUNCH


@pytest.mark.parametrize(
    ("typed", "exit_code"), [("pä ss\n".encode(), 0), (b"\x03", 130), (b"\x04", 3), (b"\xff\n", 3)]
)
def test_every_answer_ends_the_prompt_and_restores_the_echo(cluster, typed, exit_code):
    cluster.host("a", password="pä ss"), cluster.host("b", password="pä ss")
    cluster.spec()
    keyboard, terminal = pty.openpty()
    shown = bytearray()

    def is_asked():
        while select.select([keyboard], [], [], 0)[0]:
            shown.extend(os.read(keyboard, 4096))
        return b"Password for ubuntu@" in shown and shown.endswith(b": ")

    try:
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        command = ["setsid", "--ctty", *DDPLAUNCH, "exec", "--", "true"]
        process = cluster.launcher.start(command, start_new_session=False, **streams)
        wait_until(is_asked, timeout=30)
        os.write(keyboard, typed)
        assert process.wait(20) == exit_code
        assert termios.tcgetattr(keyboard)[3] & termios.ECHO
    finally:
        os.close(keyboard)
        os.close(terminal)
