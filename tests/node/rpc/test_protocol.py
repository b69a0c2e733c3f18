import itertools

from hypothesis import given
from hypothesis import strategies as st

from ddplaunch.node.rpc.protocol import MARKER, Decoder, Frame, encode
from tests.support.properties import SEEDED

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=5,
)
bodies = st.lists(st.binary(max_size=40) | st.just(MARKER), max_size=3).map(b"".join)
frames = st.builds(Frame, st.dictionaries(st.text(), values, max_size=3), bodies)
noise = st.binary(max_size=30).filter(lambda junk: MARKER not in junk) | st.just(MARKER[:5])


@SEEDED
@given(st.lists(st.tuples(noise, frames), max_size=5), st.lists(st.integers(1, 50), min_size=1))
def test_frames_survive_any_cutting_and_any_noise_between_them(parts, sizes):
    stream = b"".join(junk + encode(*frame) for junk, frame in parts)
    decoder, found = Decoder(), []
    for size in itertools.cycle(sizes):
        found += decoder.feed(stream[:size])
        if not (stream := stream[size:]):
            break
    assert found == [frame for _, frame in parts]
    assert decoder.pending == 0


@SEEDED
@given(st.binary(min_size=8, max_size=60))
def test_a_false_marker_costs_no_later_frame_and_no_memory(junk):
    decoder = Decoder(limit=100)
    found = decoder.feed(MARKER + junk + bytes(100) + encode({"after": 1}))
    assert found[-1] == Frame({"after": 1}, b"")


def test_an_endless_banner_is_not_kept():
    decoder = Decoder()
    assert decoder.feed(b"Welcome! " * 100_000) == []
    assert decoder.pending < len(MARKER)
