# Eight nodes on InfiniBand or RoCE.
#
# NCCL falls back to TCP without a word. This shows which transport it chose, and any slow node:
#
#   ddplaunch check configs/infiniband.yaml --bandwidth

nodes:
  - gpu[01-08]
infiniband: on                      # `auto` uses a fabric that is there; `on` also refuses its absence
interface: 10.65.0.0/16             # for the rendezvous and gloo; a subnet suits names that differ
# env:
#   NCCL_IB_HCA: =mlx5_0,mlx5_3     # only to leave adapters out; those of the fabric are found

workdir: ~/project
run: train.py
