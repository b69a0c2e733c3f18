import sys
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import ddplaunch
from tests.support.cluster import wait_until

HERE = Path(__file__).parent


class Job:
    """A run on `local` nodes, and what it has shown."""

    def __init__(self, run, notices):
        self.run = run
        self._early = notices

    def read(self, follow=False):
        self.out, self.err = defaultdict(str), defaultdict(str)
        notices = list(self._early)
        for event in self.run.events(follow=follow):
            if isinstance(event, ddplaunch.Output):
                stream = self.out if event.stream == "stdout" else self.err
                stream[event.attempt, int(event.source)] += event.data.decode()
            notices.append(event)
        texts = (event.text for event in notices if isinstance(event, ddplaunch.Notice))
        self.cold = [text for text in texts if "cold" in text]
        return self

    def shows(self, text, times=1):
        wait_until(lambda: "".join(self.read().out.values()).count(text) >= times, 90, 0.1)

    def finish(self, state="succeeded"):
        self.read(follow=True)
        assert self.run.verdict.state == state, (self.run.verdict, self.err)
        return self


class Project:
    def __init__(self, folder, undo):
        self.folder = folder
        self._undo = undo

    def write(self, name, text=None):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text((HERE / path.name).read_text() if text is None else text)
        return path

    def spec(self, run, **keys):
        usual = {"nodes": ["local"], "python": sys.executable, "start": "warm"}
        return ddplaunch.build_spec(self.folder, run=run, **usual | keys)

    def up(self, run, **keys):
        notices = []
        run = ddplaunch.up(self.spec(run, **keys), listener=notices.append)
        self._undo.enter_context(run)
        self._undo.callback(lambda: run.verdict or run.stop(kill=True))
        return Job(run, notices)


@contextmanager
def new_project(folder):
    with pytest.MonkeyPatch.context() as patch, ExitStack() as undo:
        patch.setenv("HOME", str(folder))
        (folder / "my project").mkdir()
        yield Project(folder / "my project", undo)


@pytest.fixture
def project(tmp_path):
    with new_project(tmp_path) as project:
        yield project
