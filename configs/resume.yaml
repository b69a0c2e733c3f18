# A run that survives failures on nodes that share no files.
# jobs/train.py saves on rank 0 and loads on every rank, as it would on a shared disk.
nodes:
  - ubuntu@203.0.113.11
  - ubuntu@203.0.113.12
spares:
  - ubuntu@203.0.113.13 # Takes the place of any node that is lost.
sync: jobs
workdir: ~/resume
run: train.py --steps 1000 --checkpoint last.pt
checkpoints: last.pt # Kept on the other nodes too.
restarts: 3
hang_timeout: 10m
on_exit: echo "$DDPLAUNCH_VERDICT" >> verdicts.txt
