"""What a run leaves beside the spec, and `rerun`."""

import json
import subprocess

from tests.support.stage import PUPPET, Stage

SECRET = "hf_very-s3cret"


def git(cluster, *words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    command = ["git", *identity, "-C", cluster.project, *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def test_a_record_is_private_complete_and_without_secrets_and_can_be_run_again(cluster):
    stage = Stage(
        cluster,
        1,
        sync=".",
        workdir="~/work",
        pass_env=["TOKEN"],
        env={"PYTHONPATH": "../lib", "AUTH": "x$TOKEN"},
    )
    (host,) = stage.hosts
    script, env = cluster.project / "puppet.py", {"TOKEN": SECRET}
    script.write_text(PUPPET)
    (cluster.project / "rates.json").write_text("1")
    git(cluster, "init"), git(cluster, "add", "."), git(cluster, "commit", "-m", "Begin")
    script.write_text(f"{PUPPET}TOKEN_COPY = 'see below'\n")
    host.write("work/finish", "")
    assert cluster.ddplaunch("up", "--", "--lr=3", env=env).returncode == 0

    (record,) = cluster.project.glob(".ddplaunch/2*")
    manifest = json.loads((record / "run.json").read_text())
    assert (manifest["format"], manifest["code"]["commit"]) == (
        1,
        git(cluster, "rev-parse", "HEAD"),
    )
    assert manifest["facts"]["gpu1"]["packages"]["torch"].startswith("2.13")
    assert manifest["commands"][0]["worker"][1:] == ["-u", "puppet.py", "--lr=3"]
    assert "+TOKEN_COPY" in (record / "code.diff").read_text()
    assert record.stat().st_mode & 0o077 == 0
    assert git(cluster, "status", "--short") == "M puppet.py"
    files = [p for top in (record, host.home / ".local") for p in top.rglob("*") if p.is_file()]
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]

    cluster.spec(run="another.py")
    host.write("lib/novel-1.2.dist-info/METADATA", "Name: novel\nVersion: 1.2\n")
    script.write_text(PUPPET)
    (cluster.project / "rates.json").write_text("2")
    refused = cluster.ddplaunch("rerun", env=env)
    assert (
        refused.returncode,
        "The code has changed: puppet.py, rates.json." in refused.stderr,
    ) == (3, True)
    assert "TOKEN_COPY" in (host.home / "work/puppet.py").read_text()
    again = cluster.ddplaunch("rerun", "--allow-changed-code", env=env)
    assert "ready: attempt 0 of a world of 1 --lr=3" in again.stdout, again.stderr
    assert "gpu1: Packages have changed: novel none → 1.2." in again.stderr
    assert [run["state"] for run in stage.json("runs")] == ["succeeded", "succeeded"]


def test_a_secret_in_the_spec_is_stored_and_shown_by_name_and_read_anew(cluster):
    (host,) = Stage(cluster, 1, pass_env=["TOKEN"]).hosts
    host.write("tell.py", "import os, sys; print(*sys.argv[1:], os.environ['AUTH'])")
    secret = "s3c\\ré't-value"
    overrides = ["run=tell.py", f"env.AUTH=key {secret}", f"restart_args=[{secret}]"]
    overrides.append(f'on_exit=test -n "{secret}"')
    words = [*(word for text in overrides for word in ("--set", text)), "--", f"--token={secret}"]
    for command in (["plan"], ["plan", "--json"], ["check"], ["check", "--json"]):
        shown = cluster.ddplaunch(*command, *words, env={"TOKEN": secret})
        assert "--token=<TOKEN>" in shown.stdout, shown.stderr
        assert "s3c" not in shown.stdout + shown.stderr
    up = cluster.ddplaunch("up", *words, env={"TOKEN": secret})
    assert up.stdout == f"[gpu1 0] --token={secret} key {secret}\n", up.stderr
    tops = (cluster.project, host.home / ".local")
    files = [path for top in tops for path in top.rglob("*") if path.is_file()]
    with_secret = [path for path in files if b"s3c" in path.read_bytes()]
    assert {path.parent.name for path in with_secret} == {"attempt0", "spool"}  # The job's output.
    again = cluster.ddplaunch("rerun", env={"TOKEN": "rotated"})
    assert again.stdout == "[gpu1 0] --token=rotated key rotated\n", again.stderr
    assert "Export TOKEN" in cluster.ddplaunch("rerun").stderr


def test_a_secret_is_in_no_command_line_and_no_verdict(cluster):
    stage = Stage(cluster, 1, pass_env=["TOKEN"])
    up = stage.begin("up", env={"TOKEN": f"{SECRET}\\'é{SECRET}"})
    up.shows("ready")
    assert not [process for process in cluster.processes() if SECRET in process.command]
    stage.tell(0, "t = os.environ['TOKEN']; raise PermissionError(f'{t} {[t, t.encode()] * 9999}')")
    assert up.wait() == 1
    assert "raised PermissionError: <TOKEN>" in up.err
    (verdict,) = cluster.project.glob(".ddplaunch/*/verdict.json")
    assert not [part for part in ("hf_ver", "s3cret") if part in up.err + verdict.read_text()]
