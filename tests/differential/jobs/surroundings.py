"""Prints what a script can see of its process, and uses each variable that names something."""

import gc
import logging.config
import multiprocessing
import os
import random
import resource
import signal
import sys
import threading
import warnings
from pathlib import Path

print("torch came early:", "torch" in sys.modules)
warnings.filterwarnings("error", "the script's own filter")
logging.config.dictConfig({"version": 1})  # It disables the loggers that exist.

import numpy  # noqa: E402
import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

# Of the run, the terminal or the shell; and those that docs/runs.md says are added.
VARYING = ("MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE")
UNSHARED = ("SSH_", "TERM", "SHLVL", "OLDPWD", "_", "DDPLAUNCH_RUN", "DDPLAUNCH_KEY", "NCCL_")
RAISED = ("RLIMIT_NOFILE", "RLIMIT_OFILE", "RLIMIT_MEMLOCK")
KERNEL = ("Name", "Umask", "SigBlk", "SigIgn", "SigPnd", "Groups", "NoNewPrivs", "Cpus_allowed")


def show(name, *values):
    print(name, *map(ascii, values))


def interpreter():
    show("argv", sys.argv, sys.orig_argv, Path("/proc/self/cmdline").read_bytes())
    show("path", [entry for entry in sys.path if not entry.startswith("/tmp/tmp")])
    show("python", sys.executable, sys.flags, sys.warnoptions)
    show("main", vars(sys.modules["__main__"]) is globals(), __file__, __spec__ and __spec__.name)
    finders = [getattr(f, "__name__", type(f).__name__) for f in sys.meta_path]
    show("finders", [name for name in finders if name != "AfterImport"])  # For pdb and rich.
    show("torch's loader", type(torch.__spec__.loader).__name__)
    show("ours", [name for name in sys.modules if "ddplaunch" in name or "customize" in name])
    show("collector", gc.isenabled(), gc.get_freeze_count())
    show("tracing", sys.gettrace(), sys.getprofile(), threading.active_count())
    show("stdio", [(s.encoding, s.errors, s.write_through) for s in (sys.stdout, sys.stderr)])
    show("filters", [(f[0], f[1] and f[1].pattern, f[2].__name__) for f in warnings.filters])
    show("torch's loggers are disabled", logging.getLogger("torch.distributed").disabled)
    show("torch", torch.get_num_threads(), torch.cuda._is_in_bad_fork())


def process():
    show("folder", os.getcwd())
    show("leads", os.getsid(0) == os.getpid() == threading.main_thread().native_id)
    show("descriptors", sorted(os.listdir("/proc/self/fd")))
    show("handlers", [signal.getsignal(number) for number in range(1, 32)])
    show("priority", os.nice(0), Path("/proc/self/oom_score_adj").read_text())
    for line in Path("/proc/self/status").read_text().splitlines():
        if line.startswith(KERNEL):
            print(line)
    for name in dir(resource):
        if name.startswith("RLIMIT_"):
            show(name, resource.getrlimit(getattr(resource, name))[name in RAISED :])
    Path(f"made by {os.environ['RANK']}").touch()


def variables():
    for name, value in sorted(os.environ.items()):
        if not name.startswith(UNSHARED):
            show(name, bool(value) if name in VARYING else value)
    show("ps shows the rank", b"\0RANK=" in b"\0" + Path("/proc/self/environ").read_bytes())
    error_file = Path(os.environ["TORCHELASTIC_ERROR_FILE"])
    show("error file", error_file.is_absolute(), os.access(error_file.parent, os.W_OK))


def peers():
    dist.init_process_group("gloo")
    mine = {
        "run id": os.environ["TORCHELASTIC_RUN_ID"],
        "error file": (os.uname().nodename, os.environ["TORCHELASTIC_ERROR_FILE"]),
        "torch": torch.rand(1, dtype=torch.float64).item(),
        "torch's seed": torch.initial_seed(),
        "numpy": numpy.random.rand(),
        "random": random.random(),
        "authkey": multiprocessing.current_process().authkey.hex(),
    }
    everyones = [None] * dist.get_world_size()
    dist.all_gather_object(everyones, mine)
    show("distinct", {name: len({each[name] for each in everyones}) for name in mine})
    dist.destroy_process_group()


interpreter()
process()
variables()
peers()
