#!/bin/sh
# A wrapper that trains as the rank that it is, and only then calls torchrun.
python evaluates.py train
if [ "$RANK" = 0 ]; then
  OMP_NUM_THREADS=1 torchrun --standalone --nproc_per_node=2 evaluates.py evaluate
fi
