#!/bin/bash
set -e
source ~/miniconda3/etc/profile.d/conda.sh
conda activate torch
export NCCL_DEBUG=INFO

# Run this on each node.
OMP_NUM_THREADS=8 python -m torch.distributed.launch --nnodes 2 --nproc_per_node 4 \
    --node_rank=$1 \
    --master_addr=10.0.0.2 --master_port 29501 \
    train.py --lr 1e-4 --name "first try" "$@" 2>&1 | tee train.log
