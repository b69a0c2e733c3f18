"""Search paths that are relative to the workdir, and a `sitecustomize` of the user's own."""

import ctypes
import os
import subprocess
import sys
import tempfile

import mine
import sitecustomize
import torch

print(mine.__file__, sitecustomize.IS_MINE, sys.path, os.environ["PYTHONPATH"])
print(torch.__file__, tempfile.gettempdir(), sorted(os.listdir("tmp")))
print(ctypes.c_int.in_dll(ctypes.CDLL("libmine.so"), "answer").value)
subprocess.run([sys.executable, "-c", "import mine, sys; print(sys.path)"], check=True)
