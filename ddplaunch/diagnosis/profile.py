"""From samples of every rank's stack to where their time goes, and whom they wait for. Pure."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

from ddplaunch.node.core.places import main_thread, place_of, ranks_text

if TYPE_CHECKING:
    from ddplaunch.node.state.control import Samples

SURE = 4.0  # Standard errors. Many ranks and lines are compared, and chance must not pass for one.
LEAST = 0.05  # Of the time.
FEWEST_SAMPLES = 20
LINES_SHOWN = 8


@dataclass(frozen=True)
class Line:
    place: str
    share: float


@dataclass(frozen=True)
class Group:
    """Ranks that spend their time alike."""

    ranks: tuple[int, ...]
    title: str
    lines: tuple[Line, ...]


@dataclass(frozen=True)
class Profile:
    summary: str
    slow_rank: int | None
    groups: tuple[Group, ...]


class _Spot(NamedTuple):
    text: str
    is_wait: bool  # By its name. With NCCL, a rank waits at whichever line needs the result.


class _Rank(NamedTuple):
    rank: int
    node: str
    counts: Counter[_Spot]

    def share(self, spots: Sequence[_Spot]) -> float:
        return sum(self.counts[spot] for spot in spots) / self.counts.total()


def make_profile(samples: Mapping[str, Sequence[Samples]]) -> Profile:
    every = (_Rank(s["rank"], node, _spots(s["dumps"])) for node in samples for s in samples[node])
    ranks = sorted(rank for rank in every if rank.counts)
    slow, summary = _slowest(ranks)
    groups: list[list[_Rank]] = []
    for rank in ranks:
        alike = (group for group in groups if slow not in (rank, *group) and _alike(rank, group[0]))
        if home := next(alike, None):
            home.append(rank)
        else:
            groups.append([rank])
    groups.sort(key=lambda group: (slow not in group, len(group)))
    return Profile(summary, slow and slow.rank, tuple(_group(g, len(ranks)) for g in groups))


def _spots(dumps: Mapping[str, int]) -> Counter[_Spot]:
    counts: Counter[_Spot] = Counter()
    for dump, count in dumps.items():
        if frames := main_thread(dump):
            place, files = place_of(frames), {frame.file for frame in frames}
            if "torch/utils/data/dataloader.py" in files:
                spot = _Spot(f"the data loader, in {place.function} at {place.line}", False)
            elif frames[0].file.startswith("torch/autograd/") and not place.collective:
                spot = _Spot(f"backward at {place.line}", True)  # DDP waits at its end.
            else:
                spot = _Spot(str(place), bool(place.collective))
            counts[spot] += count
    return counts


def _slowest(ranks: list[_Rank]) -> tuple[_Rank | None, str]:
    if len(ranks) < 2:
        return None, "There is only one rank to be seen."
    if min(rank.counts.total() for rank in ranks) < FEWEST_SAMPLES:
        return None, "There are too few samples to compare the ranks. Sample for longer."
    spots = list({spot for rank in ranks for spot in rank.counts})
    usual = _Usual(ranks)
    waits = [spot for spot in spots if spot.is_wait]
    by_name = {rank.rank: -usual.excess(rank, waits) for rank in ranks}
    by_difference = {rank.rank: max(_signs(rank, spots, usual), default=0) for rank in ranks}
    for scores in (by_name, by_difference):
        suspects = [rank for rank in ranks if scores[rank.rank] > SURE]
        if len(suspects) == len(ranks):
            return None, "The ranks differ, but it cannot be told which one the others wait for."
        if suspects:
            slow = max(suspects, key=lambda rank: scores[rank.rank])
            extra = max(spots, key=lambda spot: slow.share([spot]) - usual.share(slow, [spot]))
            its, theirs = slow.share([extra]), usual.share(slow, [extra])
            shares = f"{its:.0%} of its time, against their {theirs:.0%}"
            who = ranks_text([slow.rank], [slow.node])
            return slow, f"The others wait for {who}: {extra.text} takes {shares}."
    return None, "No rank stands out."


class _Usual:
    """What the other ranks do."""

    def __init__(self, ranks: list[_Rank]) -> None:
        self.count = len(ranks)
        self._some = ranks[:: math.ceil(len(ranks) / 16)]  # Enough for a median.

    def share(self, rank: _Rank, spots: Sequence[_Spot]) -> float:
        return median(other.share(spots) for other in self._some if other is not rank)

    def excess(self, rank: _Rank, spots: Sequence[_Spot]) -> float:
        others = sum(other.counts.total() for other in self._some if other is not rank)
        weight = others if self.count <= 3 else others * 2 / math.pi  # A median is less exact.
        return _excess(rank.share(spots), rank.counts.total(), self.share(rank, spots), weight)


def _signs(rank: _Rank, spots: list[_Spot], usual: _Usual) -> Iterator[float]:
    """That it is slow, where the waiting has no name."""
    for spot in spots:
        excess = usual.excess(rank, [spot])
        if excess < 0 and rank.share([spot]) < usual.share(rank, [spot]) / 3:
            yield -excess  # It is hardly ever where the others wait.
        elif excess > 0 and usual.count > 2 and not spot.is_wait:
            yield excess


def _excess(share: float, samples: float, other: float, others: float) -> float:
    """In standard errors, on the arcsine scale, where those do not depend on the share."""
    if abs(share - other) < LEAST:
        return 0
    difference = math.asin(math.sqrt(share)) - math.asin(math.sqrt(other))
    return 2 * difference / math.sqrt(1 / samples + 1 / others)


def _alike(one: _Rank, other: _Rank) -> bool:
    totals = one.counts.total(), other.counts.total()
    return all(
        abs(_excess(one.share([spot]), totals[0], other.share([spot]), totals[1])) < SURE
        for spot in one.counts | other.counts
    )


def _group(ranks: list[_Rank], everyone: int) -> Group:
    counts = sum((rank.counts for rank in ranks), Counter[_Spot]())
    numbers, total = tuple(rank.rank for rank in ranks), counts.total()
    title = ranks_text(numbers, (rank.node for rank in ranks))
    lines = (Line(spot.text, count / total) for spot, count in counts.most_common(LINES_SHOWN))
    title = "all ranks" if len(ranks) == everyone > 1 else title
    return Group(numbers, title, tuple(line for line in lines if line.share >= 0.01))
