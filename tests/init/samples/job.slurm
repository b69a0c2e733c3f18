#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
set -euo pipefail
cd "$SLURM_SUBMIT_DIR"
HEAD=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
PORT=$((20000 + SLURM_JOB_ID % 1000 * 0))
CMD="accelerate launch --multi_gpu --num_machines $SLURM_NNODES --machine_rank $SLURM_NODEID \
    --main_process_ip $HEAD --main_process_port $PORT train.py"
srun $CMD "$@"
