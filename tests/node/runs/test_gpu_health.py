"""Throttling and ECC errors, from a stand-in for nvidia-smi and from a copy of sysfs."""

import json
import sys
from contextlib import contextmanager

import pytest

from ddplaunch.node.facts import gpu_health
from ddplaunch.node.runs import load
from ddplaunch.remote.cluster import Cluster
from ddplaunch.spec.resolved import Node
from tests.support.cluster import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="nodes run Linux")

OLD, NEW = "clocks_throttle_reasons.active", "clocks_event_reasons.active"
CORRECTED = "ecc.errors.corrected.volatile.total"
UNCORRECTED = "ecc.errors.uncorrected.volatile.total"
GPU = {
    "index": 0,
    "uuid": "GPU-0",
    "driver_version": "550.54.15",
    "name": "NVIDIA H100",
    "utilization.gpu": 99,
    "memory.used": 1,
    "memory.total": 2,
    "temperature.gpu": 60,
    "enforced.power.limit": "700.00",
    CORRECTED: 0,
    UNCORRECTED: 0,
}
NVIDIA_SMI = f"""#!{sys.executable} -IS
import json, sys, time
fields = sys.argv[1].partition("=")[2].split(",")
while "hangs" in map((gpu := json.load(open(sys.argv[0] + ".json"))).get, fields):
    time.sleep(0.1)
if unknown := [field for field in fields if field not in gpu]:
    print(f'Field "{{unknown[0]}}" is not a valid field to query.')
    sys.exit(2)
print(", ".join(str(gpu[field]) for field in fields))
"""


@pytest.fixture
def answer(tmp_path):
    def write(fields):
        (tmp_path / "new").write_text(json.dumps({**GPU, **fields}))
        (tmp_path / "new").replace(tmp_path / "nvidia-smi.json")

    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    return write


@contextmanager
def readings(tmp_path):
    with Cluster() as cluster:
        agent = cluster.agent(Node("local", "local", env={"PATH": f"{tmp_path}:$PATH"}))
        yield lambda: agent.call(load.measure, "key", "run", 0.01)["gpus"]


@pytest.mark.parametrize(
    ("field", "bits", "throttled", "at_limit"),
    [
        (OLD, 0x01 | 0x02 | 0x10 | 0x100, None, False),
        (OLD, 0x04, None, True),
        (OLD, 0x24, "heat", True),
        (NEW, 0x48, "heat", False),
        (NEW, 0x88, "power", False),
        (NEW, 0x08, "hardware", False),
    ],
)
def test_reasons_are_read_by_either_name(tmp_path, answer, field, bits, throttled, at_limit):
    answer({field: f"0x{bits:016X}", CORRECTED: 3, UNCORRECTED: 1})
    assert gpu_health.of_nvidia({"PATH": str(tmp_path)})["GPU-0"] == {
        "throttled": throttled,
        "power_limit": 700,
        "at_power_limit": at_limit,
        "ecc_corrected": 3,
        "ecc_uncorrected": 1,
    }


@pytest.mark.parametrize("unknown", ["[N/A]", "[Not Supported]"])
def test_what_a_card_does_not_know_is_no_fault(tmp_path, answer, unknown):
    answer(dict.fromkeys([OLD, CORRECTED, UNCORRECTED, "enforced.power.limit"], unknown))
    health = gpu_health.of_nvidia({"PATH": str(tmp_path)})["GPU-0"]
    assert health == {**dict.fromkeys(health), "at_power_limit": False}


@pytest.mark.parametrize("fields", [{}, {OLD: "hangs"}], ids=["unknown", "hangs"])
def test_a_query_of_health_never_costs_the_figures(tmp_path, answer, fields):
    answer(fields)
    with readings(tmp_path) as read:
        wait_until(lambda: read()["use"])
        reading = read()
        answer({})
    assert reading["use"]["GPU-0"]["utilisation"] == 99
    assert (reading["found"]["error"], reading["health"]) == (None, {})


def test_only_ecc_errors_since_the_first_reading_are_new(tmp_path, answer):
    def new_errors(corrected, uncorrected):
        def shown():
            seen.update(read()["health"].get("GPU-0", {}))
            return seen.get("ecc_corrected") == corrected

        seen = {}
        answer({OLD: "0x0", CORRECTED: corrected, UNCORRECTED: uncorrected})
        wait_until(shown)
        return seen["new_ecc_errors"]

    with readings(tmp_path) as read:
        counts = [(5, 1), (7, 2), (0, 0), (1, 0)]  # The GPU is reset after the second.
        assert [new_errors(*pair) for pair in counts] == [0, 3, 0, 1]


def test_an_amd_card_tells_its_heat_and_errors(tmp_path):
    def health(files):
        for name, text in files.items():
            path = tmp_path / "sys/class/drm/renderD128/device" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        found = gpu_health.of_amd("renderD128", str(tmp_path))
        return found["throttled"], found["ecc_corrected"], found["ecc_uncorrected"]

    sensor = "hwmon/hwmon4/temp2"
    assert health({f"{sensor}_input": "99000", f"{sensor}_crit": "0"}) == (None, None, None)
    counts = {"ras/umc_err_count": "ue: 1\nce: 4\nde: 0\n"}
    assert health({f"{sensor}_crit": "100000", **counts}) == (None, 4, 1)
    assert health({f"{sensor}_input": "100000"}) == ("heat", 4, 1)
