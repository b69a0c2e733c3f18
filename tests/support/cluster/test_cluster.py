"""The test cluster keeps its own promises."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.cluster import wait_until
from tests.support.cluster.files import CHECKOUT


def ssh(cluster, *words):
    return cluster.launcher.run(["ssh", "-oBatchMode=yes", "-oConnectTimeout=2", *words])


def reaches(host, address, port=22):
    dial = f"timeout 0.5 bash -c 'exec 3<>/dev/tcp/{address}/{port} && head -c4 <&3'"
    return host.run(dial, check=False).stdout == "SSH-"


def test_a_host_is_its_own_machine(cluster):
    a, b = cluster.host("a", hostname="box"), cluster.host("b")
    a.write("deep/file", "text")
    seen = ssh(cluster, a.entry, "hostname; hostname -i; id -un; rm deep/file; touch /tmp/x")
    assert (seen.stdout.split(), seen.stderr) == (["box", "127.0.1.1", "ubuntu"], "")
    assert b.run("ls /tmp/x", check=False).returncode
    assert cluster.leftovers() == ["a: /tmp/x"]
    a.path("/tmp/x").unlink()
    with pytest.raises(OSError, match="Read-only"):
        a.write("/usr/x", "")


def test_only_an_interactive_shell_has_the_venv_and_none_has_ddplaunch(cluster):
    host = cluster.host("a")
    assert sys.prefix not in ssh(cluster, host.entry, "bash -lc 'echo $PATH'").stdout
    seen = ssh(cluster, host.entry, "bash -lic 'python -c \"import yaml; import ddplaunch\"'")
    assert "No module named 'ddplaunch'" in seen.stderr


def test_processes_are_listed_and_reaped(cluster):
    host = cluster.host("a")
    host.run("setsid sleep 99 >/dev/null 2>&1 &")
    (sleeper,) = wait_until(lambda: [p for p in host.processes() if p.command == "sleep 99"])
    os.kill(sleeper.pid, signal.SIGKILL)
    wait_until(lambda: not Path(f"/proc/{sleeper.pid}").exists())


def test_limits(cluster):
    host = cluster.host("a", sizes={"home": "1m", "/dev/shm": "2m"}, rlimits={"memlock": 65536})
    seen = ssh(cluster, host.entry, "ulimit -l; df --output=size . /dev/shm | tail -2")
    assert seen.stdout.split() == ["64", "1024", "2048"]


def test_a_shared_home(cluster):
    a, b = (cluster.host(name, shared_home=True) for name in "ab")
    a.run("echo hello > note")
    assert b.run("cat note").stdout == "hello\n"


@pytest.mark.skipif(not shutil.which("cc"), reason="a skewed clock needs a C compiler")
def test_clock_skew(cluster):
    host = cluster.host("a", clock_skew=-1000)
    seen = ssh(cluster, host.entry, f"{sys.executable} -c 'import time; print(time.time())'")
    assert float(seen.stdout) == pytest.approx(time.time() - 1000, abs=10)


def test_partitions_and_firewalls(cluster):
    fast = cluster.network(ipv6=True, mtu=9000)
    a, b = (
        cluster.host(n, networks={"eth0": cluster.lan, "ib0": fast}, docker0=True) for n in "ab"
    )
    assert a.run("cat /sys/class/net/ib0/mtu").stdout == "9000\n"
    b.cut(fast)
    assert reaches(a, b.address) and not reaches(a, b.addresses["ib0"])
    b.mend()
    wait_until(lambda: reaches(a, b.addresses["ib0"]))
    b.firewall("tcp dport 22 drop")
    assert not reaches(a, b.address)
    b.firewall()
    b.restart_sshd()
    assert reaches(a, b.address)
    b.power_off()
    assert not reaches(a, b.address)


def test_ipv6_only(cluster):
    host = cluster.host("a", networks={"eth0": cluster.network(ipv6=True)})
    assert host.address in ssh(cluster, host.entry, "echo $SSH_CONNECTION").stdout


@pytest.mark.parametrize("private", [True, False])
def test_gateway(cluster, private):
    gateway = cluster.gateway(private=private)
    a, b = (cluster.host(name, behind=gateway) for name in "ab")
    assert ssh(cluster, f"ssh://{b.entry}", "hostname").stdout == "b\n"
    assert reaches(a, gateway.address, b.entry.rpartition(":")[2])
    assert reaches(a, b.address) == private


def test_jump_hosts(cluster):
    inner = cluster.jump_host("inner", behind=cluster.jump_host("outer"))
    host = cluster.host("a", behind=inner)
    assert ssh(cluster, "-J", host.entry["jump"], "ubuntu@a", "hostname").stdout == "a\n"
    assert "unreachable" in ssh(cluster, host.address, "true").stderr


def test_a_slow_link(cluster):
    host = cluster.host("a")
    cluster.launcher.limit_uplink("8mbit")
    began = time.monotonic()
    sent = cluster.launcher.run(["ssh", host.entry, "wc -c"], input="x" * 1_000_000)
    assert sent.stdout == "1000000\n" and time.monotonic() - began > 0.8
    cluster.launcher.delay(0.3)
    began = time.monotonic()
    assert not cluster.launcher.run(["bash", "-c", ": </dev/tcp/a/22"]).returncode
    assert time.monotonic() - began > 0.3


def test_nothing_outlives_a_killed_owner(cluster):
    code = """if True:
        from tests.support.cluster import Cluster
        cluster = Cluster()
        host = cluster.host("a")
        program = cluster.launcher.start(["sleep", "99"])
        print(cluster.home, host.namespace.pid, program.pid, flush=True)
        input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], cwd=CHECKOUT, **pipes) as owner:
        home, *pids = owner.stdout.readline().split()
        traces = [home, *(f"/proc/{pid}/ns/net" for pid in pids)]
        assert all(map(os.path.exists, traces))
        owner.kill()
    wait_until(lambda: not any(map(os.path.exists, traces)))


@pytest.mark.slow
def test_the_fixtures_fail_a_test_that_leaves_something(cluster, tmp_path):
    (tmp_path / "test_untidy.py").write_text("""if True:
        import os, subprocess, threading

        def test_untidy(cluster):
            cluster.host("a").run("touch /dev/shm/x; setsid sleep 99 >/dev/null 2>&1 &")
            threading.Thread(target=threading.Event().wait, name="idle", daemon=True).start()
            os.open("/dev/zero", os.O_RDONLY)
            subprocess.Popen(["cat"], stdin=os.pipe()[0])
    """)
    argv = [sys.executable, "-m", "pytest", "-p", "tests.conftest", tmp_path]
    report = subprocess.run(argv, cwd=CHECKOUT, capture_output=True, text=True).stdout
    for leak in ("a: /dev/shm/x", "command='sleep 99'", "thread idle", ": /dev/zero", "  child "):
        assert leak in report
