type: task
name: gpt
nodes: 2
env:
  - MODEL=small
  - PRICE=$5
  - WANDB_ENTITY
  - HF_LOGIN=${{ secrets.hf }}
commands:
  - pip install -r requirements.txt
  - export SIZE=$MODEL
  - torchrun
    --nnodes=$DSTACK_NODES_NUM
    --node_rank=$DSTACK_NODE_RANK
    --master_addr=$DSTACK_MASTER_NODE_IP
    --nproc_per_node=$DSTACK_GPUS_PER_NODE
    train.py --model $SIZE ${{ run.args }}
resources:
  gpu: 80GB:8
