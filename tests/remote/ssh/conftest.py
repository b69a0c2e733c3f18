import json
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest

from tests.support.cluster import wait_until


@pytest.fixture
def dial(cluster):
    """Connect from the launcher. Each result is the node's hostname, or its error."""

    def dial(*nodes, env=None, **keywords):
        nodes = [{"host": node} if isinstance(node, str) else node for node in nodes]
        orders = json.dumps({"nodes": nodes, **keywords})
        argv = [sys.executable, "-m", "tests.remote.ssh.client"]
        done = cluster.launcher.run(argv, input=orders, env=env)
        assert not done.stderr and not done.returncode, done.stderr
        return SimpleNamespace(**json.loads(done.stdout))

    return dial


@pytest.fixture
def script(cluster):
    """Run code on the launcher, with a `dialer`. At each `pause()`, the next step runs here."""

    def script(code, *steps):
        before = """if True:
            import os, threading, time, pytest
            from tests.remote.ssh.client import *
            dialer = Dialer(None, print)
            def pause():
                input("paused\\n")
        """
        program = f"{before.rstrip()}\n{textwrap.dedent(code)}\ndialer.close()\nthreads_end()"
        process = cluster.launcher.start([sys.executable, "-c", program], stdin=subprocess.PIPE)
        for step in steps:
            assert process.stdout.readline() == "paused\n", process.communicate()[1]
            step()
            print(file=process.stdin, flush=True)
        stdout, stderr = process.communicate(timeout=60)
        assert not stderr and not process.returncode, stderr
        return stdout

    return script


@pytest.fixture
def keygen(cluster):
    """Run ssh-keygen in the launcher's ~/.ssh."""

    def keygen(*words):
        done = cluster.launcher.run(["ssh-keygen", "-q", *words], cwd=cluster.home / ".ssh")
        assert not done.returncode, done.stderr
        return done.stdout

    return keygen


@pytest.fixture
def new_key(cluster, keygen):
    """Make a key in ~/.ssh that `hosts` accept, and return its path."""

    def new_key(name, *hosts, kind="ed25519", passphrase="", flags=()):
        bits = ["-b", "2048"] if kind == "rsa" else []
        keygen("-t", kind, *bits, "-a", "1", "-N", passphrase, "-f", name, *flags)
        for host in hosts:
            host.write(".ssh/authorized_keys", (cluster.home / f".ssh/{name}.pub").read_text())
        return cluster.home / ".ssh" / name

    return new_key


@pytest.fixture
def agent(cluster):
    """Start an agent that holds `keys`, and return the environment that leads to it."""

    def agent(*keys):
        socket = cluster.home / "agent"
        cluster.launcher.start(["ssh-agent", "-D", "-a", socket])
        env = {"SSH_AUTH_SOCK": str(socket)}
        wait_until(lambda: not cluster.launcher.run(["ssh-add", *keys], env=env).returncode)
        return env

    return agent


@pytest.fixture
def ssh_config(cluster):
    return lambda text: (cluster.home / ".ssh/config").write_text(textwrap.dedent(text))
