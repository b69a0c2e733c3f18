"""After the training, rank 0 starts a torchrun of its own."""

import os
import subprocess
import sys

if sys.argv[1:] == ["evaluate"]:
    with open(f"score-{os.environ['RANK']}", "w") as score:
        print(os.environ["WORLD_SIZE"], os.environ["TORCHELASTIC_RESTART_COUNT"], file=score)
    sys.exit()

import torch.distributed as dist

dist.init_process_group("gloo")
dist.barrier()
print("trained as one of", dist.get_world_size())
dist.destroy_process_group()
if os.environ["RANK"] == "0" and sys.argv[1:] != ["train"]:
    argv = ["torchrun", "--standalone", "--nproc_per_node=2", __file__, "evaluate"]
    print(subprocess.run(argv, env={**os.environ, "OMP_NUM_THREADS": "1"}).returncode)
