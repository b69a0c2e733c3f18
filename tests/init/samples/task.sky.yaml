name: gpt
workdir: .
num_nodes: 2
resources:
  accelerators: H100:8
envs:
  MODEL: small
  PRICE: $5
  WANDB_ENTITY:
secrets:
  HF_LOGIN: hunter2
setup: |
  pip install -r requirements.txt
  python download.py $MODEL
run: |
  HEAD=$(echo "$SKYPILOT_NODE_IPS" | head -n1)
  COUNT=$(echo "$SKYPILOT_NODE_IPS" | wc -l)
  torchrun --nnodes=$COUNT --node_rank=$SKYPILOT_NODE_RANK --master_addr=$HEAD \
    --nproc_per_node=$SKYPILOT_NUM_GPUS_PER_NODE train.py --model $MODEL
