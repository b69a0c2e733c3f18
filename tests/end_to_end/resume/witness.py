"""What the test adds to a stock script: it reports steps and weights, sets the pace, and can crash.

While the file `until` exists, steps are slow, and none after the number in it is begun. If the file
`tear` holds N, the Nth `torch.save` from then on writes half of its bytes, and the rank is killed.
"""

import hashlib
import io
import os
import signal
import time
from pathlib import Path

import torch

STEP_SECONDS = 0.3
_whole_save = torch.save


def begin_step(number):
    """`number` counts the steps that are done."""
    torch.save = _save
    _say(f"pid {os.getpid()} is at step {number}")
    if Path("until").exists():
        time.sleep(STEP_SECONDS)
        while number >= int(Path("until").read_text() or 0):
            time.sleep(0.05)


def report(state):
    values = repr([tensor.tolist() for tensor in state.values()])
    _say(f"ends with weights {hashlib.sha256(values.encode()).hexdigest()}")


def _say(text):
    attempt, rank = os.environ["TORCHELASTIC_RESTART_COUNT"], os.environ["RANK"]
    os.write(1, f"\nattempt {attempt} rank {rank} {text}\n".encode())


def _save(value, target, **options):
    tear = Path("tear")
    if tear.exists():
        if left := int(tear.read_text()) - 1:
            tear.write_text(str(left))
        else:
            tear.unlink()
            _whole_save(value, whole := io.BytesIO(), **options)
            with target if hasattr(target, "write") else open(target, "wb") as file:
                file.write(whole.getvalue()[: whole.tell() // 2])
                file.flush()
                os.kill(os.getpid(), signal.SIGKILL)
    _whole_save(value, target, **options)
