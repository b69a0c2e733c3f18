"""Jump hosts, proxy commands, and nodes that cannot be reached."""

import pytest


def test_two_jump_hosts_in_order(cluster, dial, ssh_config):
    inner = cluster.jump_host("inner", user="two", behind=cluster.jump_host("outer", user="one"))
    host = cluster.host("a", behind=inner)
    assert dial(host.entry).results == ["a"]
    ssh_config("Host a\n ProxyJump two@inner\nHost inner\n ProxyJump one@outer")
    assert dial("a").results == ["a"]


def test_many_nodes_share_one_login_to_the_jump_host(cluster, dial):
    jump = cluster.jump_host(password="secret")
    names = [f"n{n}" for n in range(24)]
    nodes = [cluster.host(name, behind=jump).entry for name in names]
    seen = dial(*nodes, answers=["secret"], rounds=3)  # Some close while others log in.
    assert (seen.results, seen.asked) == (names, ["Password for ubuntu@bastion"])
    assert jump.sshd_log().count("Accepted") == 1


def test_a_jump_hosts_password_is_not_sent_to_the_nodes(cluster, dial):
    host = cluster.host("a", behind=cluster.jump_host(password="first"), password="second")
    assert dial(host.entry, answers=["first", "second"]).results == ["a"]
    assert "Failed password" not in host.sshd_log()


def test_logins_that_sshd_drops_under_load_are_tried_again(cluster, dial):
    host = cluster.host("a", sshd_config="MaxStartups 3")
    assert dial(*["a"] * 12).results == ["a"] * 12
    assert "MaxStartups" in host.sshd_log()


def test_proxy_command(cluster, dial, ssh_config):
    jump = cluster.jump_host()
    for name in "ab":
        cluster.host(name, behind=jump)
    ssh_config("Host a b\n ProxyCommand ssh -W %h:%p %r@bastion\nHost c\n ProxyCommand no-such %h")
    a, b, c = dial(*"abc", seconds=3).results
    assert (a, b) == ("a", "b")
    assert "Its ProxyCommand failed" in c and "no-such: not found" in c


def test_a_proxy_command_outlives_ctrl_c(cluster, script, ssh_config):
    cluster.host("a", behind=cluster.jump_host())
    ssh_config("Host a\n ProxyCommand ssh -W %h:%p %r@bastion")
    script("""
        import signal
        signal.signal(signal.SIGINT, lambda *_: None)
        connection = dialer.connect(node("a"))
        os.killpg(0, signal.SIGINT)
        assert output(connection, "hostname") == "a\\n"
        connection.close()
    """)


def test_ipv6(cluster, dial):
    host = cluster.host("a", networks={"eth0": cluster.network(ipv6=True)})
    assert dial(host.address).results == ["a"]


def test_every_unreachable_node_says_why(cluster, dial, ssh_config):
    cluster.host("a")
    cluster.host("silent").firewall("drop")
    cluster.host("narrow").nft(
        "table inet t { chain c { type filter hook input priority 0; meta length > 300 drop; }; }"
    )
    cluster.host("odd", sshd_config="Ciphers chacha20-poly1305@openssh.com")
    cluster.jump_host()
    ssh_config("Host loop\n ProxyJump back\nHost back\n ProxyJump loop")
    cases = [
        ({"host": "nobody"}, "The name cannot be resolved"),
        ({"host": "a", "ssh_port": 23}, "refuses connections on port 23"),
        ({"host": "10.200.0.1"}, "Network is unreachable"),
        ({"host": "silent"}, "does not answer on port 22"),
        ({"host": "narrow"}, "the login stalls"),
        ({"host": "odd"}, "shares no algorithm"),
        ({"host": "a", "user": "eve"}, "takes none of your keys for eve"),
        ({"host": "a", "jump": "silent"}, "Jump host silent: It does not answer"),
        ({"host": "b", "jump": "silent"}, "Jump host silent: It does not answer"),
        ({"host": "nobody", "jump": "ubuntu@bastion"}, "The jump host bastion cannot reach it"),
        ({"host": "loop"}, "its own jump host"),
        ({"host": "a", "ssh_options": ["ProxyCommand=sleep 999"]}, "no SSH server answered"),
    ]
    results = dial(*(node for node, _ in cases), seconds=4).results
    for (node, cause), result in zip(cases, results, strict=True):
        assert result.startswith(f"{node['host']}: ") and cause in result


def test_a_jump_host_that_died_in_silence_is_dialled_again(cluster, script):
    jump = cluster.jump_host()
    cluster.host("a", behind=jump)

    def lose_the_connection():
        port = jump.run("ss -Htn sport = :22").stdout.split()[4].rpartition(":")[2]
        jump.nft(
            "table inet t { chain c { type filter hook input priority 0;"
            f" tcp sport {port} drop; }}; }}"
        )

    script(
        """
        from ddplaunch.remote.ssh.dialer import QUIET_SECONDS
        first = dialer.connect(node("a", jump="ubuntu@bastion"))
        output(first, "true")
        pause()
        time.sleep(QUIET_SECONDS + 0.5)
        first.close()
        second = dialer.connect(node("a", jump="ubuntu@bastion"))
        assert output(second, "hostname") == "a\\n"
        second.close()
        """,
        lose_the_connection,
    )


@pytest.mark.slow
def test_128_nodes_behind_one_jump_host(cluster, dial):
    jump = cluster.jump_host()
    names = [f"n{n}" for n in range(128)]
    assert dial(*(cluster.host(name, behind=jump).entry for name in names)).results == names


def test_a_port_where_something_else_listens(script):
    script("""
        import socket
        sys.modules[Dialer.__module__].CONNECT_SECONDS = 1
        with socket.create_server(("127.0.0.1", 0)) as server:
            wrong = node("127.0.0.1", ssh_port=server.getsockname()[1])
            threading.Thread(target=lambda: server.accept()[0].close()).start()
            with pytest.raises(ClusterError, match="hangs up before SSH begins"):
                dialer.connect(wrong)
            with pytest.raises(ClusterError, match="is open, but no SSH server answers"):
                dialer.connect(wrong)
    """)
