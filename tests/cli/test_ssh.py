"""`ssh` on a real terminal."""

import contextlib
import fcntl
import struct
import sys
import termios

from tests.support.cluster import wait_until
from tests.support.stage import PATIENCE
from tests.support.window import Window

FETCH = "import urllib.request as r; print(len(r.urlopen('http://localhost:7007/big').read()))"


def test_a_terminal_in_the_jobs_environment_with_a_port(cluster):
    cluster.host("gpu1")
    host = cluster.host("gpu2")
    host.write("my work/big", "x" * 5_000_000)
    bashrc = host.path(".bashrc").read_text()
    host.write(".bashrc", f"{bashrc}\nalias mine='echo aliased'; export WHICH=login\n")
    cluster.spec(workdir="~/my work", activate="export WHICH=job", pass_env="TOKEN")
    args, env = ("ssh", "--node", "1", "-L", "7007:6006"), {"TOKEN": "it's $ecret"}
    with contextlib.closing(Window(cluster, *args, env=env)) as window:
        window.type('mine; echo "$(hostname) ${PWD##*/} $WHICH $TOKEN"\r')
        window.shows("gpu2 my work job it's $ecret")
        assert window.rows("aliased") and not any("$ecret" in p.command for p in host.processes())

        assert cluster.launcher.run([sys.executable, "-c", FETCH]).returncode
        window.shows("Its port 6006 does not answer")
        window.type("python -m http.server 6006 --bind 127.0.0.1\r")
        window.shows("Serving HTTP")
        assert cluster.launcher.run([sys.executable, "-c", FETCH]).stdout == "5000000\n"
        taken = cluster.ddplaunch(*args, env=env)
        assert taken.returncode == 2 and "Port 7007 cannot be used" in taken.stderr
        window.type("\x03")
        window.shows("Keyboard interrupt")

        fcntl.ioctl(window.master, termios.TIOCSWINSZ, struct.pack("4H", 25, 77, 0, 0))
        wait_until(lambda: window.type("stty size\r") or window.rows("25 77"), PATIENCE, 0.3)
        window.type("exit 7\r")
        assert window.process.wait(PATIENCE) == 7
        assert termios.tcgetattr(window.slave)[3] & termios.ECHO


def test_commands_from_a_pipe_and_nothing_left_when_the_launcher_dies(cluster):
    host = cluster.host("gpu1")
    cluster.spec()
    assert "=42" in cluster.ddplaunch("ssh", input="echo =$((6 * 7))").stdout
    with contextlib.closing(Window(cluster, "ssh")) as window:
        window.type("sleep 600\r")
        wait_until(lambda: any(p.command == "sleep 600" for p in host.processes()), PATIENCE)
        window.process.kill()
