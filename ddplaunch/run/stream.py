"""A run's events: first what the record holds, then what the nodes have, which is saved too."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ddplaunch.diagnosis.verdict import diagnose
from ddplaunch.errors import Error, Problem
from ddplaunch.events import Breakpoint, Event, Notice, Output, Quiet, Restart, Running, Waiting
from ddplaunch.node.core.entries import Entry, read_entry
from ddplaunch.node.core.outcome import seconds_text
from ddplaunch.node.rpc.protocol import Frame
from ddplaunch.node.runs.tail import last_lines
from ddplaunch.node.state.control import Word
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import Cluster, attempt_each
from ddplaunch.run.conclude import update_verdict
from ddplaunch.run.follow import Batch, Fetch
from ddplaunch.run.record.folder import Record
from ddplaunch.run.record.logs import SavedLogs, Wanted
from ddplaunch.run.results import Results
from ddplaunch.spec.names import fold
from ddplaunch.units import size

if TYPE_CHECKING:
    from ddplaunch.diagnosis.stacks import StackGroup


@dataclass
class Stream:
    cluster: Cluster
    record: Record
    stacks: Callable[[], tuple[StackGroup, ...]]
    end: Callable[[Word], object]
    agents: dict[str, Agent]  # Left from the launch, to spare the first fetch a login.
    quiet: float
    results: Results

    def events(
        self, follow: bool, wanted: Wanted, tail: int | None
    ) -> Generator[Event, None, None]:
        with SavedLogs(self.record) as saved:
            caught_up = saved.saving and not self.agents and not self.record.complete
            if caught_up and tail:
                yield from self._skip_long_backlogs(saved, wanted, tail)
            if caught_up:  # Fetch first, so that the nodes' backlogs can be shown in one order.
                yield from self._fetch(saved, False, lambda *_: False, warn=not follow)
            for node, frame in saved.replay(wanted, tail):
                yield from _events(node, frame)
            if not self.record.complete and (follow or not (caught_up and saved.saving)):
                yield from self._fetch(saved, follow, wanted, warn=True)
        if follow:
            self.results.finish()

    def _skip_long_backlogs(self, saved: SavedLogs, wanted: Wanted, tail: int) -> Iterator[Event]:
        def pick(agent: Agent) -> tuple[list[Frame], int | None]:
            name, run = agent.node.name, self.record.id
            call = agent.begin(last_lines, self.record.key(name), run, saved.offsets[name], tail)
            return list(call), call.result()

        machines = self.record.spec.machines
        answers = attempt_each(lambda node: self.cluster.visit(node, pick), machines)
        for node, answer in zip(machines, answers, strict=True):
            if not isinstance(answer, Error) and (end := answer[1]):
                behind = f"{size(end - saved.offsets[node.name])} of output from {node.name}"
                yield Notice(f"{behind} is not saved here. `ddplaunch logs` fetches what is left.")
                saved.skip(node.name, end)
                frames = (f for f in answer[0] if wanted(node.name, read_entry(f.head)))
                yield from (event for frame in frames for event in _events(node.name, frame))

    def _fetch(self, saved: SavedLogs, wait: bool, wanted: Wanted, warn: bool) -> Iterator[Event]:
        agents, self.agents = self.agents, {}
        fetch = Fetch(self.cluster, self.record, dict(saved.offsets), agents, wait)
        last_output_at = time.monotonic()
        stopping: threading.Thread | None = None
        for item in fetch:
            if isinstance(item, Batch):
                yield from _save(saved, item, wanted)
                last_output_at = time.monotonic()
            elif item:
                yield item
            elif wait and not fetch.down and time.monotonic() - last_output_at > self.quiet:
                last_output_at = float("inf")
                with suppress(Error):
                    yield Quiet(self.quiet, self.stacks())
            if wait and (verdict := fetch.final or fetch.take_local_verdict()):
                self.results.begin(verdict, is_final=verdict["from_head"])
                if self.results.is_stuck and fetch.final and self.record.spec.on_exit:
                    return  # It waits long.
            if wait and not stopping and (word := fetch.news_for_nodes):
                stopping = threading.Thread(target=self._tell_nodes, args=[word], daemon=True)
                stopping.start()
        yield from _gaps(self.record, fetch) if warn else ()
        if fetch.verdict:
            ended = [status["live"] is None for status in fetch.ended.values()]
            over = ended == [True] * len(self.record.spec.machines)
            update_verdict(self.record, fetch.ended, complete=over and saved.is_whole)

    def _tell_nodes(self, word: Word) -> None:
        with suppress(Error):
            self.end(word)


def output_filter(ranks: Collection[int], nodes: Collection[str]) -> Wanted:
    def wanted(node: str, entry: Entry) -> bool:
        if entry["kind"] != "source":
            return True
        source = entry["source"]
        by_rank = not ranks or (source.isdigit() and int(source) in ranks)
        return source != "torchrun" and by_rank and (not nodes or node in nodes)

    return wanted


def _save(saved: SavedLogs, batch: Batch, wanted: Wanted) -> Iterator[Event]:
    frames = batch.frames
    if batch.skipped:
        gap = {"kind": "skipped", "skipped": batch.skipped, "at": frames[0].head["at"]}
        frames = [Frame(gap), *frames]
    try:
        saved.save(batch.node, frames, batch.end, batch.skew)
    except OSError as error:
        what = f"The logs are no longer being saved here: {error.strerror}."
        yield Problem("", what, "Make room, then run `ddplaunch logs`.", warning=True)
    for frame in frames:
        if wanted(batch.node, read_entry(frame.head)):
            yield from _events(batch.node, frame)


def _gaps(record: Record, fetch: Fetch) -> Iterator[Problem]:
    for name in (node.name for node in record.spec.machines):
        if name not in fetch.ended:
            why = fetch.down[name].error.problems[0].what if name in fetch.down else "It was lost."
            yield Problem(name, f"Its last lines may be missing. {why}", warning=True)
        elif lost := fetch.ended[name]["state"].get("dropped"):
            yield Problem(name, f"In all, {_lines_lost(lost)}", warning=True)


def _lines_lost(count: int) -> str:
    return (
        f"{count} lines of output were lost, because the disk was full or stalled, "
        "or the supervisor was frozen."
    )


def _events(node: str, frame: Frame) -> Iterator[Event]:
    entry = read_entry(frame.head)
    match entry["kind"]:
        case "source":
            yield Output(node, entry["source"], entry["stream"], frame.body, entry["attempt"])
        case "running":
            yield Running(entry["running"], entry["nodes"], entry["ranks"])
        case "failure":
            yield Restart(diagnose(entry["failure"]))
        case "resume":
            snapshot = entry["snapshot"]
            age = seconds_text(max(round(frame.head["at"] - snapshot["taken_at"]), 1))
            what = f"{snapshot['newest']}, saved {age} before ({size(snapshot['bytes'])} in all)"
            yield Notice(f"Resuming from {what}.")
        case "notice":
            yield Notice(entry["notice"])
        case "waiting":
            yield Waiting(f"Waiting for the script to reach torchrun on {fold(entry['nodes'])}.")
        case "queued":
            yield Waiting("It waits on the nodes for its turn.", is_queued=True)
        case "breakpoint":
            rank, place = entry["rank"], entry["place"]
            text = f"Rank {rank} on {node} waits at a breakpoint, at {place}."
            yield Breakpoint(text, node, rank, place)
        case "warning":
            yield Problem(entry["node"], entry["what"], entry["fix"], warning=True)
        case "dropped":
            fix = "The job went on. Check the disk under ~/.local/state."
            yield Problem(node, _lines_lost(entry["dropped"]), fix, warning=True)
        case "skipped":
            what = (
                f"{size(entry['skipped'])} of older output was deleted, or past the node's limit."
            )
            yield Problem(node, what, "Run `ddplaunch logs` more often to keep all.", warning=True)
