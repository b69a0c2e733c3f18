"""After its training, the rank starts a torchrun of its own."""

import os
import subprocess
import sys

if sys.argv[1:]:
    with open(f"score-{os.environ['RANK']}", "w") as score:
        print(os.environ["WORLD_SIZE"], os.environ["TORCHELASTIC_RESTART_COUNT"], file=score)
else:
    print("trained")
    argv = ["torchrun", "--standalone", "--nproc_per_node=2", __file__, "evaluate"]
    print(subprocess.run(argv, env={**os.environ, "OMP_NUM_THREADS": "1"}).returncode)
