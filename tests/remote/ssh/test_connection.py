"""Commands and their streams, on good links and dead ones."""

import pytest


def test_the_login_and_its_cipher(cluster, script):
    host = cluster.host("a")
    seen = script("""
        connection = dialer.connect(node("a"))
        print(*vars(connection.login).values(), connection.session.local_cipher)
        connection.close()
    """)
    assert seen == f"a 22 ubuntu {host.host_key} aes128-gcm@openssh.com\n"


@pytest.mark.parametrize("jump", [None, "ubuntu@bastion"])
def test_bytes_cross_unharmed_both_ways_while_keys_change(cluster, script, jump):
    cluster.host("a", behind=jump and cluster.jump_host(), sshd_config="RekeyLimit 4M")
    script(f"""
        connection = dialer.connect(node("a", jump={jump!r}))
        data = os.urandom(20_000_000)
        channel = connection.open(f"head -c {{len(data)}}")
        threading.Thread(target=channel.send, args=[data]).start()
        assert b"".join(iter(lambda: channel.receive(20), b"")) == data
        connection.close()
    """)


def test_a_flood_on_stderr_blocks_nothing_and_only_its_end_is_kept(cluster, script):
    cluster.host("a")
    script("""
        connection = dialer.connect(node("a"))
        channel = connection.open("head -c 20000000 /dev/zero >&2; echo fine; echo é >&2")
        assert (channel.receive(20), channel.receive(20)) == (b"fine\\n", b"")
        assert channel.stderr.text() == "\\0" * 4093 + "é\\n"
        connection.close()
    """)


def test_closing_a_channel_ends_its_input_and_wakes_its_reader(cluster, script):
    host = cluster.host("a")
    script("""
        connection = dialer.connect(node("a"))
        channel = connection.open("cat > got; touch ended")
        with pytest.raises(TimeoutError):
            channel.receive(0.05)
        channel.send(b"last words")
        threading.Timer(0.1, channel.close).start()
        assert channel.receive(20) == b""
        channel.close()
        with pytest.raises(OSError):
            channel.send(b"more")
        output(connection, "until [ -e ended ]; do sleep 0.01; done")
        connection.close()
        with pytest.raises(OSError):
            connection.open("true")
    """)
    assert (host.home / "got").read_text() == "last words"


@pytest.mark.parametrize("jump", [None, "ubuntu@bastion"])
def test_nothing_hangs_on_a_link_that_is_dead_and_full(cluster, script, jump):
    cluster.host("a", behind=jump and cluster.jump_host())
    script(
        f"""
        connection = dialer.connect(node("a", jump={jump!r}))
        channel = connection.open("echo ready; cat >/dev/null")
        channel.receive(20)
        pause()
        with ThreadPoolExecutor() as pool:
            sending = pool.submit(channel.send, bytes(50_000_000))
            with pytest.raises(TimeoutError):
                channel.receive(0.5)
            channel.close()
            connection.close()
            dialer.close()
            assert isinstance(sending.exception(30), OSError)  # Before the stall's own limit.
        pause()
        """,
        cluster.launcher.cut,
        cluster.hosts[0].restart_sshd,
    )


def test_a_crashed_sshd_ends_the_stream_and_can_be_dialled_again(cluster, script):
    script(
        """
        channel = dialer.connect(node("a")).open("cat")
        pause()
        assert channel.receive(20) == b""
        again = dialer.connect(node("a"))
        assert output(again, "hostname") == "a\\n"
        again.close()
        """,
        cluster.host("a").restart_sshd,
    )


def test_round_trips(cluster, script):
    cluster.host("a")
    cluster.launcher.delay(0.1)
    seen = script("""
        from ddplaunch.remote.ssh.wire import Wire
        turns, send, recv = [], Wire.send, Wire.recv
        Wire.send = lambda wire, data: (turns.append("out"), send(wire, data))[1]
        Wire.recv = lambda wire, size: (recv(wire, size), turns.append("in"))[0]
        def answers():
            return " ".join(turns).count("out in")
        connection = dialer.connect(node("a"))
        login = answers()
        channel = connection.open("cat")
        channel.send(b"x")
        assert channel.receive(20) == b"x"
        print(login, answers() - login)
        connection.close()
    """)
    login, command = map(int, seen.split())
    assert login <= 6 and command <= 3, seen
