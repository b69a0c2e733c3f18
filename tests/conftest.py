"""The `cluster` fixture, the `--all` option, and the check that no test leaks."""

import contextlib
import gc
import os
import threading
from pathlib import Path

import pytest

from tests.support.cluster import Cluster, unavailable, wait_until


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run the slow tests too")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def fail_if_any_remain(find, heading):
    with contextlib.suppress(AssertionError):
        wait_until(lambda: not find(), timeout=5, interval=0.05)
        return
    pytest.fail("\n  ".join([heading, *sorted(find())]), pytrace=False)


@pytest.fixture
def cluster():
    if reason := unavailable():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    with Cluster() as cluster:
        yield cluster
        cluster.launcher.end_programs()
        fail_if_any_remain(cluster.leftovers, "Left on the cluster:")


def held():
    """This process's threads and, on Linux, its descriptors and children."""
    found = {f"thread {thread.name} ({thread.ident})" for thread in threading.enumerate()}
    for link in Path("/proc/self/fd").glob("*"):
        with contextlib.suppress(OSError):
            found.add(f"descriptor {link.name}: {link.readlink()}")
    with contextlib.suppress(ChildProcessError, AttributeError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # Raises if there are none.
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if b"\nPPid:\t%d\n" % os.getpid() in (process / "status").read_bytes():
                    found.add(f"child {process.name}")
    return found


@pytest.fixture(autouse=True)
def no_leaks():
    before = held()

    def leaked():
        if held() - before:
            gc.collect()
        return held() - before

    yield
    fail_if_any_remain(leaked, "Leaked by the test:")
