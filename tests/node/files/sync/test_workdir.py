import errno
import os

import pytest

from ddplaunch.node.files.sync.workdir import Workdir


@pytest.fixture
def try_lock(tmp_path, monkeypatch):
    """On a file system that is mounted without locks."""

    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    def attempt():
        workdir = Workdir(str(tmp_path))
        with workdir.held:
            return workdir.lock()

    monkeypatch.setattr("fcntl.flock", flock)
    return attempt


def test_syncs_take_turns_without_flock(try_lock, tmp_path):
    first = Workdir(str(tmp_path))
    with first.held:
        assert first.lock()
        assert not try_lock()
    assert try_lock()


def test_the_lock_of_a_dead_sync_is_broken(try_lock, tmp_path):
    (tmp_path / ".ddplaunch/sync/lock").mkdir(parents=True)
    os.utime(tmp_path / ".ddplaunch/sync/lock", (0, 0))
    assert try_lock() or try_lock()
