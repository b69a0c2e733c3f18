"""The one owner of a record's layout and format."""

from __future__ import annotations

import json
import os
import re
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields, replace
from datetime import datetime, timezone
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from ddplaunch.errors import Problem, SpecError
from ddplaunch.events import Listener, ignore
from ddplaunch.spec.resolved import Spec

if TYPE_CHECKING:
    from ddplaunch.node.core.outcome import Verdict
    from ddplaunch.node.facts.code import Version
    from ddplaunch.node.facts.gather import Facts

FORMAT = 1
ROOM_NEEDED = 64 << 10
RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")


def new_run_id() -> str:
    """Ids sort by their time, in UTC, down to 1/256 s."""
    now = datetime.now(timezone.utc)
    return f"{now:%Y%m%d-%H%M%S}-{now.microsecond * 256 // 10**6:02x}{secrets.token_hex(2)}"


@dataclass(frozen=True)
class LaunchDetails:
    """What only the command that launched a run knows."""

    code: Version
    facts: dict[str, Facts]  # By node.
    commands: Sequence[object]
    forwarded: Sequence[str]  # The names in `pass_env` that had a value.
    concealed: Sequence[str] = ()  # Those that the stored spec has as `<NAME>`.
    owner: str = ""


@dataclass(frozen=True)
class Manifest:
    """run.json, which holds the fields of `launch` beside the others."""

    spec: dict[str, Any]  # Validating it is slow, so `Record.spec` does that when asked.
    keys: dict[str, str]  # Each node's `identity.node_key`.
    launch: LaunchDetails | None  # None if a command such as `status` made the record.
    labels: dict[str, Any]  # In that case, what the nodes said of the run.

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Manifest:
        details = {f.name: stored[f.name] for f in fields(LaunchDetails) if f.name in stored}
        return cls(
            stored["spec"],
            stored["keys"],
            LaunchDetails(**details) if details else None,
            stored.get("labels", {}),
        )


class Record:
    """What cannot be written is kept in memory, with a warning: a full disk must not cost a run."""

    def __init__(self, path: Path, listener: Listener = ignore) -> None:
        self.path = path
        self.listener = listener
        self._ending: dict[str, Any] = {}  # What we last tried to write to verdict.json.
        self._is_on_disk = True

    @classmethod
    def create(
        cls,
        spec: Spec,
        run: str,
        keys: dict[str, str],
        diff: str = "",
        listener: Listener = ignore,
        launch: LaunchDetails | None = None,
        labels: dict[str, Any] | None = None,
    ) -> Record:
        record = cls(Path(spec.folder, ".ddplaunch", run), listener)
        details = asdict(launch) if launch else {"labels": labels or {}}
        text = json.dumps(
            {"format": FORMAT, "id": run, "spec": asdict(spec), "keys": keys, **details}, indent=1
        )
        record._manifest = Manifest.from_json(json.loads(text))
        with record._warning_if_unwritable():
            _make_home(spec.folder)
            record.path.mkdir(0o700, exist_ok=True)
            if diff:
                _write(record.path / "code.diff", diff)
            if not (record.path / "run.json").exists():  # Another command may have been first.
                _write(record.path / "run.json", text)
        return record

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def started(self) -> datetime:
        return datetime.strptime(self.id[:15], "%Y%m%d-%H%M%S").replace(tzinfo=timezone.utc)

    @cached_property
    def _manifest(self) -> Manifest:
        manifest = _read_json(self.path / "run.json")
        if manifest.get("format") != FORMAT:
            what = (
                f"This record has format {manifest.get('format')}, and this release reads {FORMAT}."
            )
            raise SpecError(Problem(str(self.path), what, "Upgrade ddplaunch."))
        return Manifest.from_json(manifest)

    @property
    def name(self) -> str:
        return str(self._manifest.spec["name"])

    @property
    def keys(self) -> dict[str, str]:
        return self._manifest.keys

    @property
    def launch(self) -> LaunchDetails | None:
        return self._manifest.launch

    @property
    def owner(self) -> str:
        return self.launch.owner if self.launch else self._manifest.labels.get("owner", "")

    @property
    def arguments(self) -> list[str]:
        """The words of `run`, or `launch` with its arguments."""
        spec = self._manifest.spec
        own = [spec["launch"], *spec["launch_args"]] if spec.get("launch") else spec["run"]
        return list(self._manifest.labels.get("run", own))

    @cached_property
    def spec(self) -> Spec:
        """As it was launched, but for paths into the project, which follow it if it has moved."""
        spec = _spec_reader().validate_python(self._manifest.spec)
        folder = self.path.parent.parent

        def moved(path: str) -> str:
            inside = Path(path).is_relative_to(spec.folder)
            return str(folder / Path(path).relative_to(spec.folder)) if inside else path

        nodes = (replace(n, workdir=moved(n.workdir)) if n.local else n for n in spec.nodes)
        sync = spec.sync and replace(spec.sync, source=moved(spec.sync.source))
        return replace(spec, folder=str(folder), nodes=tuple(nodes), sync=sync)

    def key(self, node: str) -> str:
        return self.keys[node]

    @property
    def launched_here(self) -> bool:
        """Not if a command only looked at the run, nor if the record came with a copied project."""
        first = os.path.join(self._manifest.spec["folder"], ".ddplaunch", self.id)
        is_copy = os.path.exists(first) and not os.path.samefile(first, self.path)
        return self.launch is not None and not is_copy

    @property
    def verdict(self) -> Verdict | None:
        verdict: Verdict | None = self._read_ending().get("verdict")
        return verdict

    @property
    def complete(self) -> bool:
        """Whether the nodes have nothing more to give."""
        return bool(self._read_ending().get("complete"))

    def save_verdict(self, verdict: Verdict | None, complete: bool) -> None:
        if not self.complete:
            self._ending = ending = {"verdict": verdict, "complete": complete}
            with self._warning_if_unwritable():
                _write(self.path / "verdict.json", json.dumps(ending, indent=1))

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    def index(self, node: str) -> Path:
        return self.logs / ".index" / node

    def log(self, node: str, attempt: int, source: str, stream: str) -> Path:
        name = f"rank{source}" if source.isdigit() else f"{source}-{node}"
        # The names come from a node, which has no say in where we write.
        return self.logs / f"attempt{int(attempt)}" / f"{name}.{stream}.log".replace("/", "_")

    def _read_ending(self) -> dict[str, Any]:
        path = self.path / "verdict.json"
        return _read_json(path) if self._is_on_disk and os.path.exists(path) else self._ending

    @contextmanager
    def _warning_if_unwritable(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self._is_on_disk:
                self._is_on_disk = False
                what = f"The run's record cannot be written: {error.strerror}."
                fix = f"The nodes keep its logs and verdict, for `ddplaunch logs --run {self.id}`."
                self.listener(Problem(str(self.path.parent), what, fix, warning=True))


def records(folder: str) -> list[Record]:
    """Every record beside a spec, oldest first."""
    paths = Path(folder, ".ddplaunch").glob("*/run.json")
    return [Record(path.parent) for path in sorted(paths) if RUN_ID.fullmatch(path.parent.name)]


def list_runs(spec: Spec) -> list[Record]:
    """This spec's records, oldest first."""
    return list(own_records(spec))[::-1]


def own_records(spec: Spec) -> Iterator[Record]:
    """Newest first, read as they are needed."""
    return (r for r in records(spec.folder)[::-1] if r.name == spec.name)


def launches(spec: Spec) -> Iterator[Record]:
    """The records of the runs that were launched from this folder, newest first."""
    return (record for record in own_records(spec) if record.launched_here)


def check_writable(folder: str) -> None:
    try:
        with tempfile.TemporaryFile(dir=_make_home(folder)) as file:
            file.write(bytes(ROOM_NEEDED))
    except OSError as error:
        what = f"The new run's record cannot be written: {error.strerror}."
        fix = "Make room there, or stop the old run yourself with `ddplaunch down`."
        raise SpecError(Problem(folder, what, fix)) from error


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


def _make_home(folder: str) -> Path:
    home = Path(folder, ".ddplaunch")
    home.mkdir(0o700, exist_ok=True)
    if not (home / ".gitignore").exists():
        _write(home / ".gitignore", "*\n")
    return home


def _write(path: Path, text: str) -> None:
    """The file appears whole or not at all."""
    draft = path.with_name(f".{path.name}-{secrets.token_hex(4)}")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        fix = "Restore the file, or move this run's folder away."
        raise SpecError(Problem(str(path), f"This record cannot be read: {error}.", fix)) from error
