"""New, changed, revoked and certified host keys."""

import subprocess

import pytest

from ddplaunch.remote.ssh.known_hosts import parse
from tests.support.cluster.keys import write_key


@pytest.fixture
def other_key(cluster):
    return write_key(cluster.home / "other")


def test_a_new_key_is_shown_and_saved_so_that_ssh_knows_it(cluster, dial, ssh_config, keygen):
    host = cluster.host("a", known=False, sshd_config="Port 2222")
    ssh_config("Port 2222\nHashKnownHosts yes")
    cluster.launcher.known_hosts.write_text("# no newline")
    (notice,) = dial("a", rounds=2).told
    assert (
        "[a]:2222" in notice and keygen("-lf", host.path("/run/host/host_key")).split()[1] in notice
    )
    assert "[a]" not in cluster.launcher.known_hosts.read_text()
    strict = ["ssh", "-oStrictHostKeyChecking=yes", "ubuntu@a", "hostname"]
    assert cluster.launcher.run(strict).stdout == "a\n"


def test_a_changed_key_is_refused_with_the_command_that_fixes_it(cluster, dial, other_key):
    host = cluster.host("a", known=False, password="secret", sshd_config="Port 2222")
    cluster.launcher.learn_key("a", 2222, other_key)
    node = {"host": "a", "ssh_port": 2222}
    (refusal,) = dial(node, answers=["secret"]).results
    assert "host key has changed" in refusal and "password" not in host.sshd_log()
    cluster.launcher.run(["sh", "-c", refusal.partition("run: ")[2]])
    assert dial(node, answers=["secret"]).results == ["a"]


def test_strict_host_key_checking(cluster, dial, other_key):
    for name, password in [("a", None), ("b", None), ("c", "secret")]:
        cluster.host(name, known=False, password=password)
    cluster.launcher.learn_key("b,c", 22, other_key)
    choices = {"a": "yes", "b": "no", "c": "no"}
    nodes = [{"host": h, "ssh_options": [f"StrictHostKeyChecking={choices[h]}"]} for h in "abc"]
    seen = dial(*nodes, answers=["secret"])
    assert "take no new ones" in seen.results[0]
    assert seen.results[1] == "b"
    assert "host key has changed" in seen.results[2] and not seen.asked


def test_an_alias_in_another_file(cluster, dial, ssh_config):
    host = cluster.host("a", known=False)
    (cluster.home / "lab hosts").write_text(f"damaged\nlab-* {host.host_key} comment\n")
    ssh_config('HostKeyAlias lab-1\nUserKnownHostsFile /dev/null "~/lab hosts"')
    seen = dial("a")
    assert (seen.results, seen.told) == (["a"], [])


@pytest.mark.parametrize("way", ["marker", "list", "krl"])
def test_a_revoked_key_is_refused(cluster, dial, ssh_config, keygen, way):
    bad, _ = cluster.host("a"), cluster.host("b")
    (cluster.home / ".ssh/list").write_text(bad.host_key + "\n")
    keygen("-kf", "krl", "list")
    if way == "marker":
        cluster.launcher.learn_key("@revoked *", 22, bad.host_key)
    else:
        ssh_config(f"RevokedHostKeys {cluster.home}/.ssh/{way}")
    refusal, fine = dial("a", "b").results
    assert "revoked" in refusal and fine == "b"


def serve_key(host, key):
    """Have sshd show `key`, and its certificate if it has one, besides its own."""
    host.path("/opt/key").touch(0o600)
    host.path("/opt/key").write_text(key.read_text())
    config = "HostKey /opt/key\n"
    if (certificate := key.with_name(f"{key.name}-cert.pub")).exists():
        host.path("/opt/cert").write_text(certificate.read_text())
        config += "HostCertificate /opt/cert"
    host.restart_sshd(config)


@pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
def test_the_type_of_key_that_is_known_is_asked_for(cluster, dial, new_key, kind):
    key = new_key("k", kind=kind)
    serve_key(cluster.host("a", known=False), key)
    cluster.launcher.learn_key("a", 22, key.with_suffix(".pub").read_text())
    seen = dial("a")
    assert (seen.results, seen.told) == (["a"], [])


@pytest.mark.parametrize(
    ("kind", "terms", "result"),
    [
        ("ed25519", "-h -n gpu1", "gpu1"),
        ("ecdsa", "-h -n gpu1", "gpu1"),
        ("rsa", "-h -n gpu1", "gpu1"),
        ("ecdsa", "-h -n gpu2", "gpu1: Its host certificate is for another name"),
        ("ecdsa", "-h -n gpu1 -V -2d:-1d", "gpu1: Its host certificate has expired"),
    ],
)
def test_host_certificates(cluster, dial, new_key, keygen, kind, terms, result):
    authority, key = new_key("ca"), new_key("k", kind=kind)
    keygen("-s", authority, "-I", "host", *terms.split(), "k.pub")
    serve_key(cluster.host("gpu1", known=False), key)
    trusted = authority.with_suffix(".pub").read_text()
    cluster.launcher.learn_key("@cert-authority gpu*", 22, trusted)
    seen = dial("gpu1")
    assert seen.results[0].split(".")[0].split(",")[0] == result and not seen.told
    cluster.launcher.learn_key("@revoked *", 22, trusted)
    assert "revoked" in dial("gpu1").results[0]


def test_a_certificate_from_a_stranger_proves_nothing(cluster, dial, new_key, keygen, other_key):
    key = new_key("k", kind="ecdsa")
    keygen("-s", new_key("ca"), "-I", "host", "-h", "-n", "a", "k.pub")
    serve_key(cluster.host("a", known=False), key)
    cluster.launcher.learn_key("@cert-authority *", 22, other_key)
    node = {"host": "a", "ssh_options": ["StrictHostKeyChecking=yes"]}
    assert "take no new ones" in dial(node).results[0]


@pytest.mark.parametrize("hosts", ["a", "A,b", "*", "a?", "*,!a", "!b", "[a]:2", "[*]:2", "[a]:*"])
def test_patterns_cover_what_ssh_keygen_says(tmp_path, hosts):
    file = tmp_path / "known_hosts"
    file.write_text(f"{hosts} {write_key(tmp_path / 'key')}\n")
    (entry,) = parse(str(file), file.read_text())
    for name in ["a", "ab", "b", "[a]:2", "[a]:22"]:
        found = subprocess.run(["ssh-keygen", "-F", name, "-f", file], capture_output=True).stdout
        assert entry.covers(name) == bool(found), name
