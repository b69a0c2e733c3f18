"""A script behaves the same with our hook in its bash, and every command gets our PYTHONPATH."""

import os
import subprocess

import pytest

from ddplaunch.node.in_job import catch
from ddplaunch.node.supervisor.job.script_hooks import FILES


@pytest.fixture
def bash(tmp_path):
    (tmp_path / "hook.bash").write_text(FILES["hook.bash"])

    def bash(code, hooked, path=None):
        variables = {"PATH": os.defpath, **({"PYTHONPATH": path} if path else {})}
        if hooked:
            variables["BASH_ENV"] = str(tmp_path / "hook.bash")
            variables["PYTHONPATH"] = ":".join(filter(None, [str(tmp_path), path]))
        done = subprocess.run(["bash", "-c", code], env=variables, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    return bash


@pytest.mark.parametrize("path", [None, "/mine"])
@pytest.mark.parametrize(
    "code",
    [
        "false; echo $?; true a b; echo $_",
        "false | true | (exit 3); echo ${PIPESTATUS[@]}",
        "[[ ab =~ (a)b ]]; true; echo ${BASH_REMATCH[1]}",
        "set -eux; A=1; f() { echo $A; }; f; false; echo no",
        'set -u; echo "${PYTHONPATH:-unset}"; [ -z "${PYTHONPATH-}" ] && echo empty',
        'export PYTHONPATH=$(dirname /a/b):$PYTHONPATH; echo "$PYTHONPATH"',
        "PYTHONPATH=x type -t cat; PYTHONPATH=x command -v cat; PYTHONPATH=x exec echo replaced",
        "echo in | PYTHONPATH=x cat; PYTHONPATH=x sh -c 'exit 4'; echo $?",
        "PYTHONPATH=x sh -c 'echo $$' >pid & wait; [ $! = $(cat pid) ] && echo same",
        "no-such-command 2>/dev/null; echo $?",
        "unset PYTHONPATH; true; echo ${PYTHONPATH-gone}",
        "trap 'echo failed $?' ERR; false; f() { return 2; }; f",
        "f() { trap 'echo left' RETURN; g; echo f; }; g() { echo g; }; f",
        "trap 'ls -d /' EXIT; PYTHONPATH=x sh -c 'exit 5'",
        "set -a; source /dev/stdin <<< 'A=1'; sh -c 'echo $A'",
    ],
)
def test_a_script_sees_no_difference(bash, tmp_path, monkeypatch, code, path):
    monkeypatch.chdir(tmp_path)
    assert bash(code, True, path) == bash(code, False, path)


@pytest.mark.parametrize(
    "code",
    [
        "SHOW",
        "PYTHONPATH=a SHOW",
        "PYTHONPATH=a SHOW -u dtype X=1",
        "PYTHONPATH=a:$PYTHONPATH SHOW | cat",
        "SHOW >/dev/null; PYTHONPATH=a SHOW",
        "export PYTHONPATH=a; exec SHOW",
        "f() { export PYTHONPATH=${PYTHONPATH:-a}; (SHOW); }; f",
        "PYTHONPATH=a bash -c 'SHOW'",
        "eval 'PYTHONPATH=a SHOW'",
    ],
)
def test_a_command_gets_our_entry_and_the_scripts_own(bash, tmp_path, monkeypatch, code):
    def seen(hooked):
        lines = bash(code.replace("SHOW", "env"), hooked)[1].splitlines()
        return dict(line.split("=", 1) for line in lines if line.startswith("PYTHONPATH="))

    monkeypatch.setattr(catch, "HERE", str(tmp_path))
    assert seen(True)["PYTHONPATH"].split(":")[0] == str(tmp_path)
    assert catch.without_hooks(seen(True)) == seen(False)
