"""Whole commands against logins that are out of the ordinary."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support.cluster.keys import write_key
from tests.support.stage import Stage, is_whole, pids

# Each shell's start-up file, which sets a variable only when interactive, and its own `activate`.
SHELLS = {
    "tcsh": (".cshrc", "echo hi\nif ($?prompt) setenv PATH {}:$PATH\n", "setenv A 'x y'"),
    "fish": (
        ".config/fish/config.fish",
        "echo hi\nstatus is-interactive; and set -gx PATH {} $PATH\n",
        "set -gx A 'x y'",
    ),
    "zsh": (".zshrc", "echo hi\nexport PATH={}:$PATH\n", "typeset -x A='x y'"),
}


@pytest.mark.parametrize("name", SHELLS)
def test_any_login_shell_gives_the_job_its_environment(cluster, tmp_path, name):
    if not (shell := shutil.which(name)):
        pytest.skip(f"{name} is not installed")
    startup, text, activate = SHELLS[name]
    (tmp_path / "nothing").touch()  # With no python of the system's, the shell is asked for one.
    hidden = {p.resolve(): tmp_path / "nothing" for p in Path("/usr/bin").glob("python3")}
    host = cluster.host(
        "gpu1", shell=shell, venv=None, binds={str(k): v for k, v in hidden.items()}
    )
    host.write(startup, text.format(f"{sys.prefix}/bin"))
    host.write("train.py", "import os; print(os.environ['A'], 'TMUX' in os.environ)")
    cluster.spec(run="train.py", activate="export A='a!b\\\\c'\nexport B=1", setup="echo $PATH")
    result = cluster.ddplaunch("up")
    assert "[gpu1 0] a!b\\\\c False\n" in result.stdout, result.stderr
    assert f"[gpu1 setup] {sys.prefix}/bin:" in result.stdout
    cluster.spec(run="train.py", activate=activate)
    assert cluster.ddplaunch("exec", "--", "printenv", "A").stdout == "gpu1: x y\n"
    refused = cluster.ddplaunch("check", "--set", "activate=source missing")
    assert (refused.returncode, "`activate` failed" in refused.stderr) == (3, True)


def test_with_one_session_a_connection_stacks_replace_and_ctrl_c_work(cluster):
    stage = Stage(cluster, 1, options={"sshd_config": "MaxSessions 1"})
    stage.detach()
    seen = cluster.python("""
        import ddplaunch
        with ddplaunch.attach(ddplaunch.load_spec()) as run:
            events = run.events(quiet=0.1)
            next(e for e in events if isinstance(e, ddplaunch.Output))
            print(run.stacks()[0].ranks, run.status().state)
            print({type(next(events)).__name__ for _ in range(5)} - {"Running"})
    """)
    assert seen.stdout == "(0,) running\n{'Output'}\n", seen.stderr
    up = stage.up("--replace")
    up.interrupt()
    assert up.wait() == 130
    assert "was stopped" in up.err and "reconnecting" not in up.err
    assert is_whole(up.out, 0, stage.said(0))
    assert not pids(stage.hosts[0], "worker")


def test_an_sshd_that_allows_no_session_is_named(cluster):
    cluster.host("gpu1", sshd_config="MaxSessions 0")
    cluster.spec()
    refused = cluster.ddplaunch("exec", "--", "true")
    assert (refused.returncode, "MaxSessions" in refused.stderr) == (3, True)


@pytest.mark.parametrize(
    ("changed", "node_is_known", "sent"),
    [("gpu1", False, False), ("bastion", False, False), ("bastion", True, True)],
)
def test_pass_env_is_withheld_from_a_host_that_may_be_another(
    cluster, changed, node_is_known, sent
):
    jump = cluster.jump_host(known=changed != "bastion")
    cluster.host("gpu1", behind=jump, known=node_is_known)
    cluster.launcher.learn_key(changed, 22, write_key(cluster.home / "old_key"))
    (cluster.home / ".ssh/config").write_text("StrictHostKeyChecking no\n")
    cluster.spec()
    assert cluster.ddplaunch("exec", "--", "true").returncode == 0
    cluster.spec(pass_env=["TOKEN"])
    result = cluster.ddplaunch("exec", "--", "printenv", "TOKEN", env={"TOKEN": "s3cret"})
    assert (result.returncode, result.stdout) == ((0, "gpu1: s3cret\n") if sent else (3, ""))
    assert sent or ("`pass_env` are not sent" in result.stderr and f"-R {changed}" in result.stderr)
