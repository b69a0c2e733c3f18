import re

import pytest
import yaml
from jsonschema import Draft202012Validator

from ddplaunch.spec.keys import SpecKeys
from ddplaunch.spec.load import load_spec
from ddplaunch.spec.schema import schema
from tests.support.cluster import CHECKOUT

REFERENCE = CHECKOUT / "configs/reference.yaml"
VALIDATOR = Draft202012Validator(schema())


def test_the_reference_loads_and_has_every_key():
    spec = load_spec(REFERENCE)
    assert (len(spec.nodes), spec.nodes[-1].gpus, spec.spares[0].name) == (8, (0, 2), "gpu05")
    written = yaml.safe_load(REFERENCE.read_text())
    assert {*written, "launch"} == set(SpecKeys.names())  # It excludes `run`.
    VALIDATOR.validate(written)


def test_the_manual_has_every_key():
    rows = re.findall(r"^\| `(\w+)", (CHECKOUT / "docs/spec.md").read_text(), re.MULTILINE)
    assert set(SpecKeys.names()) <= set(rows)


def test_every_key_is_described():
    document = schema()
    Draft202012Validator.check_schema(document)
    for section in (document, *document["$defs"].values()):
        assert all(key["description"] for key in section["properties"].values())


@pytest.mark.parametrize(
    "line",
    [
        "spares: {host: b, gpus: [0], env: {A: 1, B: on, C: 1.5}}",
        "spares: [b, {host: c}]",
        "run: [t.py, --n, 3]",
        "gpus: 0,1",
        "procs: Auto",
        "infiniband: off",
        "hang_timeout: off",
        "stop_grace: 1h 30m",
        "ssh_port: '22'",
        "rendezvous: c10d",
        "sync: .\nworkdir: ~/w",
        "setup: [a, b]",
        "env:",
    ],
)
def test_what_people_write_passes_both(load, line):
    load(f"nodes: a\n{line}")
    VALIDATOR.validate(yaml.safe_load(f"nodes: a\n{line}"))


@pytest.mark.parametrize(
    "line",
    ["port: 1", "gpus: many", "network: fast", "spares: [{gpus: 1}]", "sync: {to: x}", "env: [A]"],
)
def test_mistakes_fail_both(refused, line):
    assert refused(f"nodes: a\n{line}")
    assert not VALIDATOR.is_valid(yaml.safe_load(f"nodes: a\n{line}"))
