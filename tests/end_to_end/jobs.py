"""The scripts that these tests train with, and the torch releases that they train on."""

import json
import re
import sys

import pytest

from tests.support.cluster.files import CHECKOUT

_TRAIN = """
import argparse, json, os, time
import torch, torch.distributed as dist

parser = argparse.ArgumentParser()
{arguments}
options = parser.parse_args()
rank = int(os.environ["RANK"])
{before}
dist.init_process_group("gloo")
total = torch.tensor([rank + 1.0])
dist.all_reduce(total)
{after}
seen = dict(rank=dist.get_rank(), total=total.item(), torch=torch.__version__, **vars(options))
names = ["LOCAL_RANK", "MASTER_ADDR", "GLOO_SOCKET_IFNAME", "NCCL_IB_DISABLE"]
print("RESULT", json.dumps(dict(seen, **{{name: os.environ.get(name) for name in names}})))
dist.barrier()
dist.destroy_process_group()
"""


def script(*flags, before="", after=""):
    """An all-reduce that reports what each rank saw. It takes only `flags`, each a number."""
    arguments = "\n".join(f"parser.add_argument({flag!r}, type=int)" for flag in flags)
    return _TRAIN.format(arguments=arguments, before=before, after=after)


def results(output):
    found = map(json.loads, re.findall(r"RESULT (.*)", output))
    return sorted(found, key=lambda result: result["rank"])


def trained(done, ranks):
    """Each rank's report, once it is sure that all of them took part in one all-reduce."""
    assert done.returncode == 0, done.stdout + done.stderr
    found = results(done.stdout)
    assert [(r["rank"], r["total"]) for r in found] == [
        (rank, ranks * (ranks + 1) / 2) for rank in range(ranks)
    ]
    return found


def venv(release):
    """The environment with that torch or with the "launchers", or for None the tests' own."""
    if not release:
        return sys.prefix
    folder = CHECKOUT / (".venv-launchers" if release == "launchers" else f".venv-torch-{release}")
    if not folder.exists():
        pytest.skip(f"{folder.name} is missing: `scripts/test --all` creates it")
    return folder.resolve()


def also_on(release):
    """Run a test on today's torch, and among the slow tests on `release` too."""
    old = pytest.param(release, marks=pytest.mark.slow)
    return pytest.mark.parametrize("release", [pytest.param(None, id="current"), old])
