"""How a job and the test that disturbs it wait for each other."""

import os
import time

READY, CALM = "/var/tmp/ready", "/var/tmp/calm"


def disturbed():
    """True until the disturbance is over. It begins once every rank has asked."""
    open(f"{READY}-{os.environ['LOCAL_RANK']}", "w").close()
    ranks = range(int(os.environ["LOCAL_WORLD_SIZE"]))
    if all(os.path.exists(f"{READY}-{rank}") for rank in ranks):
        open(READY, "w").close()
    return not os.path.exists(CALM)


def wait_for(condition):
    while not condition():
        time.sleep(0.05)
