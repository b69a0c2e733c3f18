import pytest


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(autouse=True)
def no_wait_for_fresh_files(monkeypatch):
    monkeypatch.setattr("ddplaunch.workdir.pull.QUIET", 0)
