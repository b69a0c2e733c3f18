"""The values that a shell offers for an option."""

from __future__ import annotations

import os

import click

import ddplaunch


def nodes(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    # click has parsed no argument of a line that ends at an option.
    words = os.environ.get("COMP_WORDS", "").split()
    path = next((word for word in words if word.endswith((".yaml", ".yml"))), "cluster.yaml")
    try:
        machines = ddplaunch.load_spec(path).machines
    except ddplaunch.SpecError:
        return []
    before, comma, last = typed.rpartition(",")
    return [before + comma + node.name for node in machines if node.name.startswith(last)]


def checks(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    from ddplaunch.preflight.checks import NAMES

    return [name for name in NAMES if name.startswith(typed)]
