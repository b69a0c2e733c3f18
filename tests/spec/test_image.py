import pytest

from ddplaunch.spec.resolved import Image


def test_a_node_has_the_shared_image_its_own_or_none(load):
    spec = load(
        """
        image: my/trainer:1.4
        nodes:
          - a
          - {host: b, image: {name: 'host:5000/x@sha256:ab', options: -v '/my data:/d'}}
          - {host: c, image: '', enter: docker exec -i x}
        """,
        "image.options=[--cpus, 4]",
    )
    assert [node.image for node in spec.nodes] == [
        Image("my/trainer:1.4", ("--cpus", "4")),
        Image("host:5000/x@sha256:ab", ("-v", "/my data:/d")),
        None,
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("image: --privileged", "cannot be named"),
        ("image: x -v /a:/a", "cannot be named"),
        ("image: [x]", "`image`"),
        ("image: {options: [-v, a]}", "takes a name"),
        ("image: {name: x, flags: [a]}", "takes a name"),
        ("image: {name: x, options: [-it]}", "-it"),
        ("image: {name: x, options: [--network=none]}", "--network"),
        ("image: {name: x, options: --user 0}", "--user"),
        ("image: x\nspares: {host: b, enter: env}", "`enter` leads to another"),
    ],
)
def test_mistakes(refused, line, words):
    (problem,) = refused(f"nodes: a\n{line}")
    assert words in problem
