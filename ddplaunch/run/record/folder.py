"""The one owner of a record's layout and format."""

from __future__ import annotations

import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timezone
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from ddplaunch.errors import Problem, SpecError
from ddplaunch.spec.resolved import Spec

if TYPE_CHECKING:
    from ddplaunch.node.core.outcome import Verdict

FORMAT = 1
RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")


def new_run_id() -> str:
    """Ids sort by their time, in UTC, down to 1/256 s."""
    now = datetime.now(timezone.utc)
    return f"{now:%Y%m%d-%H%M%S}-{now.microsecond * 256 // 10**6:02x}{secrets.token_hex(2)}"


@dataclass(frozen=True)
class Record:
    path: Path

    @classmethod
    def create(
        cls, spec: Spec, run: str, keys: dict[str, str], diff: str = "", **details: object
    ) -> Record:
        """The record appears whole or not at all."""
        home = Path(spec.folder, ".ddplaunch")
        draft = home / f".{run}-{os.getpid()}"
        manifest = {"format": FORMAT, "id": run, "spec": asdict(spec), "keys": keys, **details}
        with _writing(home):
            home.mkdir(0o700, exist_ok=True)
            (home / ".gitignore").write_text("*\n")
            draft.mkdir(0o700)
            _write_json(draft / "run.json", manifest)
            if diff:
                (draft / "code.diff").write_text(diff, encoding="utf-8")
            if (home / run).exists():  # Another command has just fetched the same run.
                shutil.rmtree(draft)
            else:
                draft.rename(home / run)
        return cls(home / run)

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def started(self) -> datetime:
        return datetime.strptime(self.id[:15], "%Y%m%d-%H%M%S").replace(tzinfo=timezone.utc)

    @cached_property
    def manifest(self) -> dict[str, Any]:
        manifest = _read_json(self.path / "run.json")
        if manifest.get("format") != FORMAT:
            what = (
                f"This record has format {manifest.get('format')}, and this release reads {FORMAT}."
            )
            raise SpecError(Problem(str(self.path), what, "Upgrade ddplaunch."))
        return manifest

    @cached_property
    def spec(self) -> Spec:
        """As it was launched, but for paths into the project, which follow it if it has moved."""
        spec = _spec_reader().validate_python(self.manifest["spec"])
        folder = self.path.parent.parent

        def moved(path: str) -> str:
            inside = Path(path).is_relative_to(spec.folder)
            return str(folder / Path(path).relative_to(spec.folder)) if inside else path

        nodes = (replace(n, workdir=moved(n.workdir)) if n.local else n for n in spec.nodes)
        sync = spec.sync and replace(spec.sync, source=moved(spec.sync.source))
        return replace(spec, folder=str(folder), nodes=tuple(nodes), sync=sync)

    def key(self, node: str) -> str:
        return str(self.manifest["keys"][node])

    @property
    def verdict(self) -> Verdict | None:
        verdict: Verdict | None = self._ending.get("verdict")
        return verdict

    @property
    def complete(self) -> bool:
        """Whether the nodes have nothing more to give."""
        return bool(self._ending.get("complete"))

    def save_verdict(self, verdict: Verdict | None, complete: bool) -> None:
        if not self.complete:
            with _writing(self.path):
                _write_json(self.path / "verdict.json", {"verdict": verdict, "complete": complete})

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    def index(self, node: str) -> Path:
        return self.logs / ".index" / node

    def log(self, node: str, attempt: int, source: str, stream: str) -> Path:
        name = f"rank{source}" if source.isdigit() else f"{source}-{node}"
        # The names come from a node, which has no say in where we write.
        return self.logs / f"attempt{int(attempt)}" / f"{name}.{stream}.log".replace("/", "_")

    @property
    def _ending(self) -> dict[str, Any]:
        path = self.path / "verdict.json"
        return _read_json(path) if path.exists() else {}


def records(folder: str) -> list[Record]:
    """Every record beside a spec, oldest first."""
    paths = Path(folder, ".ddplaunch").glob("*/run.json")
    return [Record(path.parent) for path in sorted(paths) if RUN_ID.fullmatch(path.parent.name)]


def list_runs(spec: Spec) -> list[Record]:
    """This spec's records, oldest first."""
    return list(own_records(spec))[::-1]


def own_records(spec: Spec) -> Iterator[Record]:
    """Newest first, read as they are needed."""
    return (r for r in records(spec.folder)[::-1] if r.manifest["spec"]["name"] == spec.name)


def find_record(spec: Spec, run: str | None) -> Record | None:
    """The latest, or the one whose id begins or ends with `run`."""
    if run is None:
        return next(own_records(spec), None)
    found = [r for r in records(spec.folder) if r.id.startswith(run) or r.id.endswith(run)]
    if len(found) > 1:
        what = f"`--run {run}` fits {len(found)} runs."
        raise SpecError(Problem("", what, "Give more of the id; `ddplaunch runs` lists them."))
    return found[0] if found else None


@cache
def _spec_reader() -> TypeAdapter[Spec]:
    return TypeAdapter(Spec)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        what = f"Cannot write the run's record: {error.strerror}."
        fix = "Keep the spec in a folder that you can write to, on a disk with free space."
        raise SpecError(Problem(str(path), what, fix)) from error


def _write_json(path: Path, content: object) -> None:
    draft = path.with_name(f".{path.name}-{secrets.token_hex(4)}")
    with draft.open("w") as file:
        file.write(json.dumps(content, indent=1))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        fix = "Restore the file, or move this run's folder away."
        raise SpecError(Problem(str(path), f"This record cannot be read: {error}.", fix)) from error
