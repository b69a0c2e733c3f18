"""Medians, and the rows that compare them with a target."""

from statistics import median

ROUNDS = 3
HEAD = "| work | ddplaunch | beside | ratio | target | |\n|---|---|---|---|---|---|"


def in_turn(*trials, rounds=ROUNDS):
    """The median of each trial. They take turns, so that a busy minute slows them all."""
    results = [[trial() for trial in trials] for _ in range(rounds)]
    return [median(column) for column in zip(*results, strict=True)]


def seconds(value):
    return f"{value * 1000:.1f} ms" if value < 0.1 else f"{value:.2f} s"


def row(work, ours, beside="", ratio="", target="", met=None):
    verdict = {True: "met", False: "**missed**", None: ""}[met]
    return f"| {' | '.join((work, ours, beside, ratio, target, verdict))} |"


def under(work, ours, limit):
    return row(work, seconds(ours), target=f"under {limit:g} s", met=ours < limit)


def faster(work, ours, peer, theirs, times, cut_off=False):
    """With `cut_off`, `theirs` is the limit at which the peer was stopped."""
    over = "over " if cut_off else ""
    beside = f"{peer}: {over}{seconds(theirs)}{' (cut off)' if cut_off else ''}"
    target = f"{times:g}× faster" if times > 1 else "ahead"
    ratio = f"{over}{theirs / ours:.2f}× as fast"
    return row(work, seconds(ours), beside, ratio, target, theirs >= times * ours)


def level(work, ours, peer, theirs, times):
    beside, ratio = f"{peer}: {seconds(theirs)}", f"{ours / theirs:.2f}× the time"
    return row(work, seconds(ours), beside, ratio, f"at most {times:g}×", ours <= times * theirs)
