import pytest

from ddplaunch.errors import SpecError
from ddplaunch.spec.load import build_spec
from ddplaunch.spec.login import Login, logins
from ddplaunch.spec.names import fold
from ddplaunch.spec.select import select
from ddplaunch.spec.variables import secrets


def names(nodes):
    return [node.name for node in nodes]


@pytest.mark.parametrize(
    ("written", "login"),
    [
        ("me@corp@h:2222", Login("h", "me@corp", 2222)),
        ("ssh://me@h:2", Login("h", "me", 2)),
        ("fe80::1%eth0", Login("fe80::1%eth0")),
        ("me@[::1]:2", Login("::1", "me", 2)),
        ("ssh -p 37692 root@h -L 8080:localhost:8080", Login("h", "root", 37692)),
        ("$ ssh -At root@h -p22 -i 'my key'", Login("h", "root", 22, "my key")),
        ("ssh -l first -J a,me@b:2 second@h", Login("h", "first", jump="a,me@b:2")),
        ("ssh first@h -l second -o Port=3 -p 4", Login("h", "first", 3)),
        (
            "ssh -4 -i a -i b -o 'ProxyCommand nc %h %p' h",
            Login(
                "h",
                key="a",
                ssh_options=("AddressFamily=inet", "IdentityFile=b", "ProxyCommand=nc %h %p"),
            ),
        ),
    ],
)
def test_forms(written, login):
    assert logins(written) == (login,)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("g[9,08-10],a", ["g9", "g08", "g09", "g10", "a"]),
        ("r[1-2]n[1-2]", ["r1n1", "r1n2", "r2n1", "r2n2"]),
        (["a:2", "b:2"], ["a", "b"]),
        ("root@h:[2201-2202]", ["h:2201", "h:2202"]),
        (["h", "h:2", "h:2"], ["h", "h:2-0", "h:2-1"]),
        (["h", "h", "h-0"], ["h-1", "h-2", "h-0"]),
        (["local"], ["local"]),
        (["local", "local"], ["local-0", "local-1"]),
    ],
)
def test_names_are_unique_and_in_the_order_written(nodes, expected):
    assert names(build_spec(nodes=nodes).nodes) == expected


def test_spares_are_named_with_the_nodes():
    assert names(build_spec(nodes="h:1", spares="h:2", ssh_port=9).machines) == ["h:1", "h:2"]


def test_fold():
    assert fold([*(f"gpu0{n}" for n in range(7, 0, -1)), "other"]) == "gpu[01-07],other"
    assert fold(["10.0.0.1:22", "10.0.0.1:23", "fe80::1%e", "a[", ""]) == (
        "10.0.0.1:[22-23],fe80::1%e,a[,"
    )


@pytest.mark.parametrize(
    ("nodes", "exclude", "chosen", "spares", "min_nodes"),
    [
        (None, None, ["g1", "g2", "h:1", "h:2"], ["s"], 3),
        ("h,g1", None, ["g1", "h:1", "h:2"], [], 3),
        ("h:2,s", None, ["h:2", "s"], [], 2),
        (None, "g[1-2], h:1", ["s", "h:2"], [], 2),
        (None, "g[1-2], h:1, s", ["h:2"], [], 1),
        (None, "s", ["g1", "g2", "h:1", "h:2"], [], 3),
    ],
)
def test_select(nodes, exclude, chosen, spares, min_nodes):
    spec = select(build_spec(nodes="g[1-2],h:[1-2]", spares="s", min_nodes=3), nodes, exclude)
    assert (names(spec.nodes), names(spec.spares), spec.min_nodes) == (chosen, spares, min_nodes)


@pytest.mark.parametrize(
    ("nodes", "exclude", "message"),
    [
        ("g3", None, r"--nodes: .*'g3'. Choose from g\[1-2\]"),
        (None, "g[1-2]", "No node is left"),
        ("", None, "No node is left"),
        (None, "g[1-99999999]", "more than 4,096"),
    ],
)
def test_select_refuses(nodes, exclude, message):
    with pytest.raises(SpecError, match=message):
        select(build_spec(nodes="g[1-2]"), nodes, exclude)


def test_secrets():
    spec = build_spec(nodes="a", pass_env=["T", "W*", "NONE_*"], password_env="WORD")
    environ = {"T": "", "W_KEY": "k", "WORD": "ssh", "WORLD_SIZE": "8", "OTHER": "x"}
    assert secrets(spec, environ) == {"T": "", "W_KEY": "k"}
    with pytest.raises(SpecError, match="names T, which is not set"):
        secrets(spec, {})
