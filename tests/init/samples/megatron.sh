#!/bin/bash
export CUDA_DEVICE_MAX_CONNECTIONS=1
GPUS_PER_NODE=8
NUM_NODES=1
SAVE=${1:-checkpoints}
DISTRIBUTED_ARGS=(
    --nproc_per_node $GPUS_PER_NODE  # Don't go above the node's GPUs.
    --nnodes $NUM_NODES
)
MODEL_ARGS=(--num-layers 12 --global-batch-size $((GPUS_PER_NODE * 4)))
torchrun ${DISTRIBUTED_ARGS[@]} pretrain_gpt.py "${MODEL_ARGS[@]}" --save "$SAVE"
