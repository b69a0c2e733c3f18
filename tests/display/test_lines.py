import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddplaunch.display import lines as module
from ddplaunch.display import messages
from ddplaunch.display.lines import Lines
from ddplaunch.display.style import COLOUR, clean
from ddplaunch.errors import Problem
from ddplaunch.node.core.places import spans
from tests.support.properties import SEEDED


def shown(*chunks):
    lines = Lines()
    return "".join(piece for chunk in (*chunks, b"") for piece in lines.feed(chunk))


@SEEDED
@given(
    st.lists(st.text("aé→ \t[]", max_size=30), max_size=8),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(1, 9),
)
def test_lines_come_out_whole_however_they_are_cut_and_wherever_they_wait(texts, ending, size):
    stream = io.BytesIO("".join(text + ending for text in texts).encode())
    lines, out = Lines(), ""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "IN_MEMORY", 8)
        while chunk := stream.read(size):
            out += "".join(lines.feed(chunk))
            assert not lines.is_bar
    assert clean(out) == "".join(text + "\n" for text in texts)


def test_a_bar_keeps_its_last_state():
    lines = Lines()
    assert list(lines.feed(b"\r 10%\r 20%")) == []
    assert (lines.is_bar, lines.unfinished) == (True, [" 20%"])
    assert shown(b"\r 10%", b"\r100%", b"\ndone") == "100%\ndone\n"


def test_a_nested_bar_gets_a_row_and_prints_no_lines():
    lines = Lines()
    assert list(lines.feed(b"\router\n\rinner 1\x1b[A\n\rinner 2\x1b[A")) == []
    assert lines.unfinished == ["outer", "inner 2"]


def test_only_colours_may_reach_a_terminal():
    text = "\x1b[31mred\x1b[0m\x1b]52;c;QQ==\x07\x1b[2J\x9b1A\x08\ttab"
    assert clean(text) == "red1A\ttab"
    assert clean(text, colours=True) == "\x1b[31mred\x1b[0m1A\ttab"


def test_equal_problems_are_folded_by_node_with_errors_last():
    problems = [Problem(f"gpu{n}", "No torch.", "Install it.") for n in (1, 2, 3)]
    text = messages.problems([*problems, Problem("gpu9", "Odd [b].", check="shm", warning=True)])
    assert COLOUR.sub("", text).splitlines() == [
        "! gpu9: Odd [b].",
        "  (--skip-check shm)",
        "✗ gpu[1-3]: No torch.",
        "  Install it.",
    ]
    assert spans([5, 0, 1, 2, 7, 8]) == "0-2,5,7-8"
