"""If `ssh HOST` works, so does the dialer."""

import pytest

from ddplaunch.remote.ssh.config import Settings, Target, hosts_with_own_settings


def test_include_alias_tokens_and_a_missing_key(cluster, dial, ssh_config, new_key):
    host = cluster.host("a", user="ada", sshd_config="Port 2222", known=False)
    new_key("key of ada", host)
    (cluster.home / ".ssh/more").write_text(
        f"Host box\n HostName {host.address} # the new one\n User ada\n Port 2222\n"
        ' IdentityFile ~/.ssh/gone\n IdentityFile "~/.ssh/key of %r"\n ProxyJump none\n'
    )
    ssh_config("Include more\nHost *\n ProxyJump nowhere")
    assert dial({"host": "box", "user": None}).results == ["a"]


def test_the_spec_wins_over_the_config(cluster, dial, ssh_config, new_key):
    host = cluster.host("a")
    ssh_config("User nobody\nPort 9")
    node = {"host": "x", "ssh_port": 22, "key": str(new_key("100%d", host))}
    assert dial({**node, "ssh_options": ["HostName=a"]}).results == ["a"]


@pytest.mark.parametrize(
    "config",
    [
        "",
        "HostName %h.lab\nUserKnownHostsFile ~/.ssh/%h_%r\nIdentityFile ~/%n",
        "Host gpu? !gpu2\n User ada\nHost=10.0.*\n Port 7",
        "Host * !gpu1\n User ada",
        "Host *-*\n User ada",
        "Match originalhost gpu2\n User ada",
    ],
)
def test_shared_answers_are_what_ssh_says_of_each_host(ssh_config, script, config):
    ssh_config(config)
    script("""
        from ddplaunch.remote.ssh.config import Config, Target, _ask
        config = Config()
        for host in ["other", "gpu1", "gpu2", "GPU1", "10.0.0.1", "10.1", "010.1.1.1", "fd00:0::1"]:
            values = config.resolve(Target(host)).values
            ours = [f"{name} {value}" for name in values for value in values[name]]
            assert ours == _ask(host, ())[0].splitlines(), host
    """)


def test_only_patterns_that_tell_hosts_apart_count():
    assert hosts_with_own_settings(
        ["# Match all", "Host *", '  host "a" !B*', "ControlPath %C"]
    ) == ["a", "b*"]


@pytest.mark.parametrize(
    ("written", "hop"),
    [
        ("b", Target("b")),
        ("me@corp@[fd00::1]:2", Target("fd00::1", "me@corp", 2)),
        ("a:1,b,ssh://me@c:3", Target("c", "me", 3, jump="a:1,b")),
        ("none", None),
    ],
)
def test_the_last_jump_host(written, hop):
    assert Settings(Target("x"), {"proxyjump": [written]}).jump == hop


def test_a_broken_config_is_quoted(dial, ssh_config):
    ssh_config("Prot 22")
    assert "line 1: Bad configuration option: prot" in dial("a").results[0]


def test_a_launcher_without_ssh(dial):
    assert "Install the OpenSSH client" in dial("a", env={"PATH": "/nowhere"}).results[0]


def test_runpods_proxy_is_explained(dial):
    assert "direct login" in dial("ssh.runpod.io").results[0]
