"""Keys, the agent, certificates and passwords."""

import socket

import pytest

INTERACTIVE = "UsePAM yes\nKbdInteractiveAuthentication yes\nPasswordAuthentication no"


@pytest.mark.parametrize(
    ("kind", "form"),
    [("ed25519", "RFC4716"), ("ecdsa", "PKCS8"), ("rsa", "PEM"), ("rsa", "RFC4716")],
)
def test_a_passphrase_is_asked_for_once(cluster, dial, new_key, kind, form):
    hosts = cluster.host("a"), cluster.host("b")
    key = new_key("k", *hosts, kind=kind, passphrase="sésame", flags=["-m", form])
    key.with_suffix(".pub").unlink()
    nodes = [{"host": name, "key": str(key)} for name in "ab"]
    seen = dial(*nodes, answers=["wrong", "sésame"], rounds=2)
    assert (seen.results, seen.asked) == (["a", "b"], [f"Passphrase for {key}"] * 2)


def test_a_locked_key_that_the_host_does_not_want_stays_locked(cluster, dial, new_key):
    cluster.host("a")
    cluster.launcher.key.unlink()
    new_key("id_ecdsa", kind="ecdsa", passphrase="sesame")
    seen = dial("a", answers=[])
    assert "takes none of your keys for ubuntu" in seen.results[0] and not seen.asked


def test_a_key_that_cannot_be_used_is_named(cluster, dial, new_key):
    locked = new_key("k", cluster.host("a"), passphrase="sesame")
    keys = [locked, cluster.home / "gone", locked.with_suffix(".pub"), cluster.home]
    results = dial(*({"host": "a", "key": str(key)} for key in keys)).results
    assert "locked by a passphrase. Add it to ssh-agent" in results[0]
    assert "gone does not exist" in results[1]
    assert all("is not a private key" in result for result in results[2:])


def test_an_agent_with_more_keys_than_sshd_allows_tries(cluster, dial, new_key, agent):
    hosts = [cluster.host(name) for name in "abc"]
    keys = [*(new_key(f"k{n}") for n in range(14)), new_key("last", *hosts, kind="rsa")]
    assert dial(*"abc", env=agent(*keys), rounds=2).results == list("abc")
    assert 1 <= hosts[0].sshd_log().count("Too many authentication failures") <= 2


def test_identities_only_and_identity_agent(cluster, dial, new_key, agent, ssh_config):
    key = new_key("k", cluster.host("a"))
    ssh_config(f"IdentitiesOnly yes\nIdentityAgent {agent(key)['SSH_AUTH_SOCK']}")
    key.unlink()
    without, named = dial("a", {"host": "a", "key": f"{key}.pub"}).results
    assert "takes none of your keys" in without and named == "a"


def test_an_agent_that_hangs_is_passed_over(cluster, dial):
    cluster.host("a")
    with socket.socket(socket.AF_UNIX) as deaf:
        deaf.bind(str(cluster.home / "agent"))
        deaf.listen()
        assert dial("a", env={"SSH_AUTH_SOCK": deaf.getsockname()}).results == ["a"]


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
@pytest.mark.parametrize("place", ["beside the key", "named", "in the agent"])
def test_user_certificates(cluster, dial, new_key, keygen, agent, kind, place):
    authority, key = new_key("ca"), new_key("k", kind=kind)
    keygen("-s", authority, "-I", "me", "-n", "ubuntu", "k.pub")
    host = cluster.host("a", sshd_config="TrustedUserCAKeys /opt/ca\nAuthorizedKeysFile none")
    host.path("/opt/ca").write_text(authority.with_suffix(".pub").read_text())
    node, env = {"host": "a", "key": str(key)}, None
    if place == "named":
        moved = key.with_name("k-cert.pub").rename(cluster.home / "badge")
        node["ssh_options"] = [f"CertificateFile={moved}"]
    elif place == "in the agent":
        node, env = "a", agent(key)
    assert dial(node, env=env).results == ["a"]


@pytest.mark.parametrize("sshd_config", ["", INTERACTIVE], ids=["password", "interactive"])
def test_one_prompt_serves_nodes_that_share_an_address(cluster, dial, sshd_config):
    gateway = cluster.gateway()
    for name in "abc":
        cluster.host(name, behind=gateway, password="pä$$ word", sshd_config=sshd_config)
    nodes = [{"host": gateway.address, "ssh_port": 40001 + n} for n in range(3)]
    seen = dial(*nodes, answers=["typo", "pä$$ word"], rounds=2)
    assert seen.results == list("abc") and len(seen.asked) == 2


def test_typing_takes_no_time_from_the_deadline_or_from_sshds(cluster, dial):
    for name in "ab":
        cluster.host(name, password="secret", sshd_config="LoginGraceTime 2")
    assert dial(*"ab", answers=["secret"], typing=3.2, seconds=3).results == ["a", "b"]


def test_nodes_with_different_passwords_each_get_a_prompt(cluster, script):
    for name in "abcde":
        cluster.host(name, password=f"ubuntu@{name}", sshd_config="MaxAuthTries 2")
    script("""
        asked = []
        dialer = Dialer(lambda question: asked.append(question) or question.split()[-1], print)
        for name in "abcde" * 2:
            dialer.connect(node(name)).close()
        assert len(asked) == 5, asked
    """)


def test_three_wrong_passwords_end_it_for_all(cluster, dial):
    for name in "ab":
        cluster.host(name, password="secret")
    seen = dial(*"ab", answers=["wrong1", "wrong2", "wrong3"])
    refusal = "It refuses the password for ubuntu. Check `user` and the password."
    assert seen.results == [f"a: {refusal}", f"b: {refusal}"]


def test_password_env(cluster, dial):
    cluster.host("a", password="secret")
    nodes = [{"host": "a", "password_env": name} for name in ("RIGHT", "WRONG", "UNSET", None)]
    right, wrong, unset, none = dial(*nodes, env={"RIGHT": "secret", "WRONG": "hunter2"}).results
    assert right == "a"
    assert "$WRONG" in wrong and "hunter2" not in wrong
    assert "$UNSET is not set" in unset
    assert "Set `password_env`" in none


def test_a_key_and_then_a_password(cluster, dial):
    both = "PubkeyAuthentication yes\nAuthenticationMethods publickey,password\nBanner /etc/hosts"
    cluster.host("a", password="secret", sshd_config=both)
    assert dial("a", answers=["secret"]).results == ["a"]
