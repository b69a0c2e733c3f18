"""Contents on their way along a chain of stores."""

import itertools
import os
import queue
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddplaunch.node.checkpoints import store as stores
from ddplaunch.node.checkpoints.store import BLOCK, Store
from tests.support.properties import SEEDED


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    chain = [Store(str(tmp_path_factory.mktemp("node")), "job") for _ in range(3)]
    yield chain
    for store in chain:
        store.close()


def added(store, *sizes):
    return list({store.add([os.urandom(size)]): size for size in sizes}.items())


@SEEDED
@given(st.lists(st.sampled_from([0, 1, 4000, BLOCK - 1, BLOCK, 2 * BLOCK + 1]), max_size=6))
def test_contents_of_any_size_pass_through_a_node_as_they_arrive(chain, sizes):
    for store in chain:
        store.prune([], [])
    first, middle, last = chain
    wanted = added(first, *sizes)
    middle.expect(dict(wanted))
    with ThreadPoolExecutor() as pool:
        relayed = pool.submit(last.receive, wanted, middle.send(wanted).__next__)
        middle.receive(wanted, first.send(wanted).__next__)
        relayed.result()
    for content, size in wanted:
        last.copy_out(content, size, f"{last.home}/verified")
    assert last.copies() == first.copies()


def test_small_contents_share_a_message(chain):
    assert len(list(chain[0].send(added(chain[0], *[100] * 500)))) == 1


def test_a_node_that_waits_for_its_source_holds_nothing_back_and_shows_life(chain, monkeypatch):
    monkeypatch.setattr(stores, "SIGN_OF_LIFE", 0.01)
    monkeypatch.setattr(stores, "UNANNOUNCED", 0)
    first, middle, _ = chain
    here, late = added(middle, 10), added(first, 20)
    middle.expect(dict(late))
    messages = middle.send(here + late)
    assert [len(next(messages)) for _ in range(3)] == [10, 0, 0]
    middle.expect(())  # Its own fetch has failed.
    with pytest.raises(FileNotFoundError):
        list(messages)


def test_a_content_that_is_cut_short_is_kept_nowhere_along_the_chain(chain):
    first, middle, last = chain
    wanted, arriving = added(first, 100), queue.SimpleQueue()
    middle.expect(dict(wanted))

    def half_and_no_more():
        if message := arriving.get():
            return message
        raise ConnectionError

    with ThreadPoolExecutor() as pool:
        pool.submit(middle.receive, wanted, half_and_no_more)
        arriving.put(b"x" * 50)
        messages = filter(None, middle.send(wanted))
        relayed = itertools.chain([next(messages)], messages)
        arriving.put(None)
        with pytest.raises(OSError, match="damaged"):
            last.receive(wanted, relayed.__next__)
    assert dict(wanted).keys().isdisjoint(middle.copies() | last.copies())


def test_a_copy_that_has_lain_on_the_disk_is_verified_before_it_is_passed_on(chain):
    store = chain[0]
    [(content, size)] = wanted = added(store, 100)
    store.prune([], [content])
    with open(f"{store.folder}/contents/{content}", "wb") as copy:
        copy.write(bytes(size))
    with pytest.raises(OSError, match="damaged"):
        next(store.send(wanted))
