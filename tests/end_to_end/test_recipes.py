"""docs/recipes.md, with its own YAML and stock programs."""

import contextlib
import re
import sys
from importlib.util import find_spec

import pytest
import yaml

from tests.end_to_end.jobs import venv
from tests.support.cluster import wait_until
from tests.support.cluster.files import CHECKOUT
from tests.support.stage import PATIENCE
from tests.support.window import Window

pytestmark = pytest.mark.slow
BLOCKS = re.findall(r"```yaml\n(.*?)```", (CHECKOUT / "docs/recipes.md").read_text(), re.DOTALL)
JOB = """
import os, sys, time
os.makedirs(os.environ["OUT"])
open(os.environ["OUT"] + "/lr", "w").write(sys.argv[2] + open("data/set").read())
while not os.path.exists(os.path.expanduser("~/night")):
    time.sleep(0.1)
"""
WEBHOOK = """
import socket
with socket.create_server(("", 8000)) as server:
    print(flush=True)
    caller, said = server.accept()[0], b""
    while b"succeeded" not in said:
        said += caller.recv(4096)
    caller.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n")
    print(said.decode())
"""
LIGHTNING = """
import os, time, lightning, torch
class Slow(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(1, 1)
    def training_step(self, batch):
        time.sleep(0.1)
        self.trainer.should_stop = os.path.exists("finish")
        return self.line(batch).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
lightning.Trainer(logger=False).fit(Slow(), torch.utils.data.DataLoader(torch.ones(5000, 1)))
"""


def test_a_sweep_on_a_data_set(cluster):
    host = cluster.host("gpu1")
    files = {"job.py": JOB, "data/set": "!", ".gitignore": "data/", "power-off.sh": "echo >> ~/off"}
    (cluster.project / "data").mkdir()
    for name, text in files.items():
        (cluster.project / name).write_text(text)
    (cluster.project / "power-off.sh").chmod(0o755)
    keys = yaml.safe_load(BLOCKS[0] + BLOCKS[1])
    cluster.spec(run="job.py", sync=".", workdir="work", **keys)
    for lr in "123":
        assert cluster.ddplaunch("up", "-d", "--queue", "--", "--lr", lr).returncode == 0
    host.write("night", "")
    wait_until(lambda: not cluster.processes(), timeout=2 * PATIENCE)
    assert host.path("off").read_text() == "\n"
    assert cluster.ddplaunch("pull", "--merge", "out").returncode == 0
    saved = sorted(cluster.project.glob("pulled/out/*/lr"))
    assert [path.read_text() for path in saved] == ["1!", "2!", "3!"]


def test_being_told(cluster):
    cluster.host("gpu1")
    cluster.spec(run="true", **yaml.safe_load(BLOCKS[2]))
    service = cluster.launcher.start([sys.executable, "-c", WEBHOOK])
    service.stdout.readline()
    cluster.ddplaunch("up", "-d", env={"WEBHOOK": f"http://{cluster.launcher.address}:8000/"})
    assert "cluster succeeded" in service.communicate(timeout=PATIENCE)[0]


def test_tensorboard(cluster):
    cluster.host("gpu1", venv=venv("launchers"))
    cluster.spec()
    fetch = "import urllib.request as r; print(r.urlopen('http://localhost:6006').read(9999))"
    with contextlib.closing(Window(cluster, "ssh", "-L", "6006")) as window:
        window.type("tensorboard --logdir out\r")
        window.shows("Press CTRL+C")
        assert "TensorFlow Authors" in cluster.launcher.run([sys.executable, "-c", fetch]).stdout
        window.type("\x03")
        wait_until(lambda: window.type("exit\r") or window.process.poll() is not None, PATIENCE, 1)
    cluster.hosts[0].run("rm -rf /tmp/.tensorboard-info")


@pytest.mark.skipif(not find_spec("lightning"), reason="install the `frameworks` extra")
def test_lightnings_own_progress_bar(cluster):
    host = cluster.host("gpu1")
    host.write("job.py", LIGHTNING)
    cluster.spec(run="job.py")
    with contextlib.closing(Window(cluster, "up")) as window:
        wait_until(lambda: re.search(r" [1-9]\d+/5000", str(window.rows("Epoch"))), PATIENCE)
        assert len(window.rows("Epoch 0")) == 1
        host.write("finish", "")
        window.shows("succeeded")
