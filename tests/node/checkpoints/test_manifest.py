"""Snapshots against a model of one shared disk."""

from hypothesis import given
from hypothesis import strategies as st

from ddplaunch.node.checkpoints.manifest import EMPTY, FOLDER, apply, seen_from
from tests.support.properties import SEEDED

PLACES = (0, 1, 2)


def version(content):
    return {"content": content, "size": 1, "mode": 0o644, "modified": 0}


def change(written=(), deleted=()):
    return {"written": {p: version(c) for p, c in dict(written).items()}, "deleted": list(deleted)}


def view(manifest, place):
    return {path: found["content"] for path, found in seen_from(manifest, place).items()}


STEPS = st.lists(st.tuples(st.sampled_from(["save", "rotate", "restart"]), st.integers(0, 3)))


@SEEDED
@given(STEPS)
def test_shards_that_rank_0_rotates_look_as_on_a_shared_disk(steps):
    """Each place writes its shard in a save's folder, and sees others' only after a restart."""
    shared, disks, manifest, attempt = {}, [{} for _ in PLACES], EMPTY, 0
    for number, (step, save) in enumerate(steps):
        folder = f"out/{save}"
        if step == "restart":
            disks, attempt = [view(manifest, place) for place in PLACES], attempt + 1
            continue
        if step == "save":
            files = [{folder: FOLDER, f"{folder}/{p}": f"{number} {p}"} for p in PLACES]
            changes = {place: change(files[place]) for place in PLACES}
            for disk, written in zip(disks, files, strict=True):
                disk.update(written)
                shared.update(written)
        else:
            gone = [path for path in disks[0] if path.startswith(folder)]
            changes = {0: change(deleted=gone)}
            disks[0] = {path: content for path, content in disks[0].items() if path not in gone}
            shared = {path: c for path, c in shared.items() if not path.startswith(folder)}
        manifest = apply(manifest, changes, str(attempt), PLACES)
        assert [view(manifest, place) for place in PLACES] == [shared] * 3


def test_a_path_that_several_places_write_stays_the_own_of_each():
    manifest = apply(EMPTY, {0: change({"state": "a"})}, "0", PLACES)
    manifest = apply(manifest, {1: change({"state": "b"})}, "0", PLACES)
    manifest = apply(manifest, {0: change({"state": "c"})}, "1", PLACES)
    assert [view(manifest, place)["state"] for place in PLACES] == ["c", "b", "c"]
    manifest = apply(manifest, {0: change(deleted=["state"])}, "1", PLACES)
    assert view(manifest, 1) == {"state": "b"}


def test_a_file_follows_rank_0_when_a_run_shrinks_and_grows():
    manifest = apply(EMPTY, {0: change({"last.pt": "old"})}, "0", PLACES)
    manifest = apply(manifest, {1: change({"last.pt": "new"})}, "1", PLACES[1:])
    assert view(manifest, 0) == {"last.pt": "new"}
