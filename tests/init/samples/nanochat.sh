#!/bin/bash
export OMP_NUM_THREADS=1
NPROC_PER_NODE=8
python -m chat.dataset -n 240 &
wait $!
torchrun --standalone --nproc_per_node=$NPROC_PER_NODE -m chat.base_train -- --depth=20
torchrun --standalone --nproc_per_node=$NPROC_PER_NODE -m chat.sft
python -m chat.report
