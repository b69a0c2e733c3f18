# Every key of the spec. `nodes` is required, and `run` or `launch`; docs/spec.md has the rules.
# The addresses are examples: `ddplaunch plan configs/reference.yaml` contacts none of them.

name: bart                          # default: the file's stem

nodes:                              # the first one is the head: node rank 0
  - ssh -p 37692 root@203.0.113.7   # as pasted from the provider
  - ubuntu@10.0.0.5:2222            # [user@]host[:ssh_port], or an alias from ~/.ssh/config
  - gpu[01-04]                      # a range
  - local                           # this machine, without SSH
  - host: 10.0.0.9                  # any of the above, with node keys of its own
    ssh_port: 2222
    gpus: [0, 2]
    interface: enp6s0
    env:
      NCCL_DEBUG: INFO

run: train.py --epochs 3            # a script, a folder with __main__.py, -m module, an executable
# launch: bash scripts/train.sh     # in place of `run`: shell code that starts torchrun itself

# Node keys. Here they apply to every node; a node's own value wins, and `env` is merged.
user: ubuntu
ssh_port: 22                        # where you log in; ranks meet on rendezvous.port
key: ~/.ssh/id_ed25519
password_env: NODE_PASSWORD         # the variable that holds the SSH password
jump: me@bastion
gpus: auto                          # auto | a count | a list of indices
procs: auto                         # one per GPU, 1 on a node with none
workdir: ~/project                  # required with `sync`
enter: docker exec -i train         # work inside a container that is already running
image: ""                           # in place of `enter`: my/trainer:1.4 | {name: ..., options: [...]}
setup: uv sync                      # shell code, run by every `up` unless --no-setup
activate: . .venv/bin/activate      # shell code, run before python is looked up
python: python                      # default: the `python` of a login, else `python3`
interface: auto                     # auto | a name | a subnet such as 10.65.0.0/16
address: auto                       # how the other nodes reach this one
infiniband: auto                    # auto | on | off
env:
  NCCL_DEBUG: WARN
  LD_LIBRARY_PATH: /opt/lib:$LD_LIBRARY_PATH   # filled in on the node

# Job keys
pass_env: [HF_TOKEN, WANDB_*]       # forwarded from your shell, as secrets
rendezvous:
  backend: static                   # static | c10d
  port: auto                        # auto: a free one
network: direct                     # direct | ssh, for nodes that reach each other by SSH alone
local_rank_arg: auto                # auto | true | false: pass --local_rank=N
start: cold                         # cold | warm
restarts: 2
restart_args: --init_from=resume    # appended on every attempt after the first
checkpoints: out/                   # what every node must see to resume; or none
min_nodes: 2                        # with no spare left, restart on fewer nodes, down to this
spares:                             # written like `nodes`; one replaces a lost node
  - gpu05
stop_grace: 30s                     # from SIGTERM to SIGKILL
node_timeout: auto                  # a node that is silent for this long is lost
hang_timeout: off                   # no output from any rank for this long fails the attempt
sync:                               # or just `sync: .`
  from: .
  exclude: [notes/]
data: [data/]                       # sent to each workdir, whatever git ignores; never removed
results: [out/final]                # brought home by an attached `up` or `logs -f`
on_exit: ./notify.sh                # shell code, run once on a surviving node
