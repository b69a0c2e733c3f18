import pytest

from ddplaunch.events import ignore
from ddplaunch.spec.resolved import Sync
from ddplaunch.workdir.sync.push import push
from tests.workdir.trees import CODE, write


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "source", CODE)


@pytest.fixture
def node(tmp_path):
    return tmp_path / "a"


@pytest.fixture
def sync(source, connect):
    def run(*workdirs, source=source, exclude=(), listener=ignore, **options):
        agents = connect(*workdirs or ["a"])
        try:
            return push(Sync(str(source), exclude), agents, listener, **options)
        finally:
            for agent in agents:
                agent.close()

    return run
