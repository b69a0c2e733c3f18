"""How each launcher is asked to run job.py, as its own manual has it. Each gives an argv."""

import itertools
import shlex
import sys

from scripts.measure.rig import PEERS

DDPLAUNCH = f"{sys.prefix}/bin/ddplaunch"
# In a store that attempts share, gloo finds the addresses of the ranks that have died.
OWN_STORE = "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1"
_ports = itertools.count(29500)


def ddplaunch(rig, procs, *job, **keys):
    rig.spec(run=["job.py", *job], procs=procs, **keys)
    return [DDPLAUNCH, "up"]


def warm(rig, procs, *job, **keys):
    return ddplaunch(rig, procs, *job, start="warm", **keys)


def script(rig, procs, *job):
    rig.spec(launch=_script(rig, job), procs=procs)
    return [DDPLAUNCH, "up"]


def script_by_hand(rig, procs, *job):
    given = f"NNODES={len(rig.hosts)} NODE_RANK=%n NPROC_PER_NODE={procs}"
    given += f" MASTER_ADDR={rig.hosts[0].address} MASTER_PORT={next(_ports)}"
    return pdsh(rig, f"cd {shlex.quote(str(rig.project))} && {given} {_script(rig, job)}")


def _script(rig, job):
    (rig.project / "train.sh").write_text(
        f"{shlex.quote(sys.prefix)}/bin/torchrun --nnodes $NNODES --node_rank $NODE_RANK"
        " --nproc_per_node $NPROC_PER_NODE --master_addr $MASTER_ADDR --master_port $MASTER_PORT"
        ' job.py "$@"'
    )
    return f"bash train.sh {shlex.join(job)}"


def apart(rig, *job, spares=0, **keys):
    """Runs saving_job.py in each node's own home. Only the marks are shared."""
    for host in rig.hosts:
        host.run(f"cp {rig.project}/saving_job.py . && ln -sfn {rig.project}/marks marks")
    entries = [host.entry for host in rig.hosts]
    nodes = len(entries) - spares
    usual = {"nodes": entries[:nodes], "spares": entries[nodes:], "checkpoints": "out/"}
    rig.spec(run=["saving_job.py", *job], workdir="~", **usual | keys)
    return [DDPLAUNCH, "up"]


def pdsh(rig, command):
    names = ",".join(host.name for host in rig.hosts)
    return ["pdsh", "-S", "-R", "ssh", "-f", len(rig.hosts), "-w", names, command]


def torchrun(rig, procs, *job, restarts=0):
    head, port = rig.hosts[0].address, next(_ports)
    flags = f"--node_rank %n --master_addr {head} --master_port {port}"
    variables = ""
    if restarts:
        flags = f"--max_restarts {restarts} --rdzv_backend c10d --rdzv_endpoint {head}:{port}"
        variables = OWN_STORE
    return pdsh(
        rig,
        f"cd {shlex.quote(str(rig.project))} && {variables}"
        f" {shlex.quote(sys.prefix)}/bin/torchrun --nnodes {len(rig.hosts)}"
        f" --nproc_per_node {procs} {flags} job.py {shlex.join(job)}",
    )


def elastic(rig, *job, spares, restarts):
    """Runs saving_job.py in the shared folder.

    A spare that waits at the rendezvous makes the others restart without end, so it starts at the
    very moment of the loss, as if someone were watching. With no spare, it may shrink to one node.
    """
    nodes = len(rig.hosts) - spares
    waiting = "|".join(host.name for host in rig.hosts[nodes:]) or "none"
    wait = f"case $(hostname) in {waiting}) until [ -e marks/due ]; do sleep 0.1; done;; esac"
    return pdsh(
        rig,
        f"cd {shlex.quote(str(rig.project))}; {wait}; OMP_NUM_THREADS=1 {OWN_STORE}"
        f" {shlex.quote(sys.prefix)}/bin/torchrun --nnodes {nodes if spares else 1}:{nodes}"
        f" --max_restarts {restarts} --rdzv_backend c10d"
        f" --rdzv_endpoint {rig.hosts[0].address}:{next(_ports)} saving_job.py {shlex.join(job)}",
    )


def deepspeed(rig, procs, *job):
    (rig.project / "hostfile").write_text("".join(f"{h.name} slots={procs}\n" for h in rig.hosts))
    (rig.project / ".deepspeed_env").write_text("DS_ACCELERATOR=cpu\nOMP_NUM_THREADS=1\n")
    flags = f"--hostfile hostfile --master_addr {rig.hosts[0].address} --master_port {next(_ports)}"
    program = ["env", "DS_ACCELERATOR=cpu", PEERS / "bin/deepspeed"]
    return [*program, *flags.split(), "--no_local_rank", "job.py", *job]


def torchrunx(rig, procs, *job):
    names = [host.name for host in rig.hosts]
    options = "backend='gloo', extra_env_vars={'OMP_NUM_THREADS': '1'}"
    code = f"torchrunx.Launcher({names}, {procs}, {options}).run(job.main, *{job})"
    return [PEERS / "bin/python", "-c", f"import job, torchrunx; {code}"]


TORCHRUN = "pdsh + torchrun"
OTHERS = {"DeepSpeed": deepspeed, "torchrunx": torchrunx}
