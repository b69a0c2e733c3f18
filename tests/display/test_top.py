"""From a sample to a screen."""

from dataclasses import replace

from ddplaunch.display.style import COLOUR
from ddplaunch.display.top import top_text
from tests.run.test_sample import sample


def test_a_large_cluster_fits_the_screen_with_its_trouble_on_top():
    cluster = {f"gpu{n:03}.cluster.example.org": [100] * 8 for n in range(128)}
    cluster["gpu077.cluster.example.org"][5] = 0
    cluster["gpu099.cluster.example.org"] = None
    found = sample(cluster)
    lines = COLOUR.sub("", top_text(found, 80, 21)).splitlines()
    assert len(lines) == 21
    assert max(map(len, lines)) <= 80
    assert lines[2].startswith("gpu077") and lines[2].endswith("█████!██")
    assert lines[3].startswith("gpu099") and "unreachable" in lines[3]
    first_rank = lines[lines.index("") + 2].split()
    assert (first_rank[1], first_rank[-1]) == (str(77 * 8 + 5), "idle")
    assert lines[-1].endswith("more ranks, none amiss")
    assert top_text(found).count("running") == 1 + 127 + 127 * 8


def test_what_a_node_says_stays_text():
    found = sample({"a": [100]})
    node = replace(found.nodes[0], name="[red]a\x1b[2J", problem="\x1b]0;title\x07broken")
    text = COLOUR.sub("", top_text(replace(found, nodes=(node,))))
    assert "\x1b" not in text
    assert "[red]a: broken" in text


def test_throttled_and_faulty_gpus_are_marked_and_come_first():
    cluster = {f"gpu{n:03}.cluster.example.org": [100] * 8 for n in range(128)}
    health = [{"throttled": reason} for reason in (None, "heat", "power", "hardware")]
    health += [{"new_ecc_errors": 2, "throttled": "heat"}, {"new_ecc_errors": 0}]
    found = sample(cluster, health={"gpu127.cluster.example.org": health})
    lines = COLOUR.sub("", top_text(found, 80, 21)).splitlines()
    assert len(lines) == 21 and max(map(len, lines)) <= 80
    assert lines[2].startswith("gpu127") and lines[2].endswith("█!!!!███")
    gap = lines.index("")
    assert lines[gap - 1].endswith("GPU 4 has had 2 ECC errors since top began.")
    marks = [line.split()[-1] for line in lines[gap + 2 : gap + 7]]
    assert marks == ["hot", "power", "slow", "ECC", "70"]
