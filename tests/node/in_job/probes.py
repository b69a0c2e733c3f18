"""A job whose ranks each print what a script can see and rely on, as one line of JSON."""

import gc
import json
import multiprocessing
import os
import random
import signal
import sys
import threading

TORCH_CAME_EARLY = "torch" in sys.modules

import numpy  # noqa: E402
import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

RANK = int(os.environ["RANK"])
OF_THE_RUN = ("DDPLAUNCH_RUN", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE")


class Squares(torch.utils.data.Dataset):
    """A spawned loader can unpickle this only by importing `__main__` again."""

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return index * index, __name__


def draws():
    return {
        "torch": torch.rand(2, dtype=torch.float64).tolist(),
        "torch's seed": torch.initial_seed(),
        "numpy": numpy.random.rand(),
        "numpy's generator": numpy.random.default_rng().random(),
        "random": random.random(),
        "authkey": multiprocessing.current_process().authkey.hex(),
    }


def process():
    main = sys.modules["__main__"]
    with open("/proc/self/status") as status:
        kernel = [line for line in status if line.startswith(("SigBlk", "SigIgn", "Umask", "Name"))]
    with open(f"/proc/{os.getppid()}/comm") as parent, open("/proc/self/environ") as marks:
        return {
            "argv": [sys.argv, getattr(sys, "orig_argv", None)],
            "path": [entry for entry in sys.path if not entry.startswith("/tmp/tmp")],
            "folder": os.getcwd(),
            "executable": sys.executable,
            "flags": list(sys.flags),
            "main": [vars(main) is globals(), __file__, __package__, type(__loader__).__name__],
            "spec": __spec__ and __spec__.name,
            "torch came early": TORCH_CAME_EARLY,
            "torch's loader": type(torch.__spec__.loader).__name__,
            "finders": [getattr(f, "__name__", type(f).__name__) for f in sys.meta_path],
            "kernel": kernel,
            "parent": parent.read(),
            "leads": os.getsid(0) == os.getpid() == threading.main_thread().native_id,
            "marked": "DDPLAUNCH_RUN=" in marks.read(),
            "descriptors": sorted(os.listdir("/proc/self/fd")),
            "handlers": [str(signal.getsignal(number)) for number in range(1, 32)],
            "stdin": [sys.stdin.read(), sys.stdin.seekable()],
            "stdio": [[s.encoding, s.errors, s.write_through] for s in (sys.stdout, sys.stderr)],
            "collector": [gc.isenabled(), gc.get_freeze_count()],
            "threads": torch.get_num_threads(),
            "cuda": [torch.cuda.is_initialized(), torch.cuda._is_in_bad_fork()],
            "ours": [name for name in sys.modules if "ddplaunch" in name],
        }


def loaded():
    loaders = {
        how: torch.utils.data.DataLoader(Squares(), 3, num_workers=1, multiprocessing_context=how)
        for how in (["fork", "spawn"] if RANK == 0 else [])
    }
    return {how: [[x.tolist(), y] for x, y in loader] for how, loader in loaders.items()}


def trained():
    dist.init_process_group("gloo")
    torch.manual_seed(7 + RANK)
    numpy.random.seed(7 + RANK)
    random.seed(7 + RANK)
    layers = [torch.nn.Linear(4, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(20):
        batch = torch.randn(16, 4) + torch.tensor(numpy.random.rand(4)).float() * random.random()
        optimiser.zero_grad()
        (model(batch) - batch.sum(1, keepdim=True)).square().mean().backward()
        optimiser.step()
    weights = [parameter.tolist() for parameter in model.parameters()]
    dist.barrier()
    return weights


if __name__ == "__main__":
    seen = {"draws": draws(), "process": process()}
    seen["dynamo came early"] = "torch._dynamo" in sys.modules
    if "--train" in sys.argv:
        seen.update(loaded=loaded(), weights=trained())
    seen["variables"] = {k: k in OF_THE_RUN or v for k, v in os.environ.items()}
    with open("/proc/self/environ") as variables:
        seen["forked"] = "DDPLAUNCH_WARM=" in variables.read()
    print(json.dumps(seen))
