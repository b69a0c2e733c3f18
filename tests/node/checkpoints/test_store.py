"""Contents on their way along a chain of stores."""

import errno
import hashlib
import itertools
import os
import queue
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddplaunch.node.checkpoints import store as stores
from ddplaunch.node.checkpoints.store import BLOCK, SMALL, Store
from tests.support.properties import SEEDED

RUNS = [[0], [1], [4000] * 70, [SMALL] * 9, [SMALL + 1], [BLOCK - 1], [BLOCK], [2 * BLOCK + 1]]


@pytest.fixture
def store(tmp_path):
    with closing(Store(str(tmp_path), "job")) as store:
        yield store


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    chain = [Store(str(tmp_path_factory.mktemp("node")), "job") for _ in range(3)]
    yield chain
    for store in chain:
        store.close()


def added(store, *sizes):
    with store.adding() as add:
        return list({add([os.urandom(size)], size): size for size in sizes}.items())


def on_disk(store):
    return [len(os.listdir(f"{store.folder}/{part}")) for part in ("packs", "contents")]


def copy_of(store, content, size):
    store.copy_out(content, size, f"{store.home}/copy")
    return Path(store.home, "copy").read_bytes()


@SEEDED
@given(st.lists(st.sampled_from(RUNS), max_size=6).map(itertools.chain.from_iterable))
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
        assert hashlib.sha256(copy_of(last, content, size)).hexdigest() == content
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


def test_small_contents_share_a_file_that_outlasts_the_run_and_holds_nothing_unwanted(tmp_path):
    with closing(Store(str(tmp_path), "job")) as store:
        wanted = dict(added(store, *[100] * 20))
        [pack] = Path(store.folder, "packs").iterdir()
        pack.with_name("damaged").write_bytes(bytes(100))
    with closing(Store(str(tmp_path), "job")) as store:
        assert (store.copies(), on_disk(store)) == (set(wanted), [1, 0])
        kept = {content: copy_of(store, content, 100) for content in list(wanted)[:3]}
        store.prune([], kept)
        assert (store.copies(), on_disk(store)) == (set(kept), [0, 3])
        assert {content: copy_of(store, content, 100) for content in kept} == kept


def test_contents_that_are_saved_again_take_no_more_room(store):
    for count in (20, 20, 18):
        with store.adding() as add:
            for number in range(count):
                add([bytes([number])], 1)
    assert (len(store.copies()), on_disk(store)) == (20, [1, 2])


def test_a_pack_that_is_cut_short_loses_only_its_end(store):
    *sound, (last, _) = added(store, *[100] * 10)
    [pack] = Path(store.folder, "packs").iterdir()
    os.truncate(pack, pack.stat().st_size - 100)
    with pytest.raises(OSError, match="damaged"):
        copy_of(store, last, 100)
    assert store.copies() == {content for content, size in sound if copy_of(store, content, size)}


def test_a_full_disk_loses_no_packed_content(store, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (kept, _), *_ = added(store, *[100] * 10)
    monkeypatch.setattr(stores.Draft, "write", refuse)
    store.prune([], [kept])
    assert (store.copies(), len(copy_of(store, kept, 100))) == ({kept}, 100)
    store.prune([], [])
    assert on_disk(store) == [0, 0]
