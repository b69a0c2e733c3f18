"""Shell definitions for what Slurm, SkyPilot and dstack give a script, from what `launch` gets."""

from __future__ import annotations

import re

from ddplaunch.init.draft import Draft

# Scripts take the first line of such a list, or count its lines.
_ADDRESSES = '$(for _ in $(seq "$NNODES"); do echo "$MASTER_ADDR"; done)'
_NAMES = {
    "$NNODES": "SLURM_NNODES SLURM_JOB_NUM_NODES SLURM_NTASKS SKYPILOT_NUM_NODES DSTACK_NODES_NUM",
    "$NODE_RANK": "SLURM_NODEID SLURM_PROCID SKYPILOT_NODE_RANK DSTACK_NODE_RANK",
    "$NPROC_PER_NODE": "SLURM_GPUS_ON_NODE SLURM_GPUS_PER_NODE SKYPILOT_NUM_GPUS_PER_NODE"
    " DSTACK_GPUS_PER_NODE",
    "$((NNODES * NPROC_PER_NODE))": "SLURM_GPUS DSTACK_GPUS_NUM",
    "$MASTER_ADDR": "SLURM_JOB_NODELIST SLURM_NODELIST SLURM_LAUNCH_NODE_IPADDR"
    " DSTACK_MASTER_NODE_IP",
    _ADDRESSES: "SKYPILOT_NODE_IPS DSTACK_NODES_IPS",
    "$DDPLAUNCH_RUN": "SLURM_JOB_NAME SKYPILOT_TASK_ID DSTACK_RUN_NAME",
    "$(echo $DDPLAUNCH_RUN | cksum | cut -d' ' -f1)": "SLURM_JOB_ID SLURM_JOBID",
    "$PWD": "SLURM_SUBMIT_DIR DSTACK_WORKING_DIR DSTACK_REPO_DIR",
    "$(nproc)": "SLURM_CPUS_PER_TASK SLURM_CPUS_ON_NODE",
    "0": "SLURM_LOCALID",
}
_VALUES = {name: value for value, names in _NAMES.items() for name in names.split()}
_FUNCTIONS = {
    "srun": """\
srun() {  # Drops its options, and runs its command on this node.
  while [[ ${1-} == -* ]]; do
    case $1 in
      *=* | -[!-]?* | -[EKklOQuv] | --label | --unbuffered | --kill-on-bad-exit | --no-*) ;;
      --exclusive | --exact | --overlap | --overcommit | --pty | --quiet | --verbose) ;;
      *) [[ ${2-} == -* ]] || shift ;;
    esac
    shift
  done
  "$@"
}""",
    # cat writes once. With several writes, `| head -n 1` fails now and then under pipefail.
    "scontrol": f'scontrol() {{\n  [[ $* != "show hostname"* ]] || cat <<< "{_ADDRESSES}"\n}}',
}


def special_names(code: str) -> list[str]:
    """Those that `code` reads and does not set."""
    names = dict.fromkeys(re.findall(r"\b(?:SLURM|SKYPILOT|DSTACK)_[A-Z_]+\b", code))
    return [name for name in names if name in _VALUES or f"{name}=" not in code]


def definitions(draft: Draft, code: str, where: str) -> list[str]:
    """Only of what `code` uses, since libraries change their ways on seeing Slurm's variables."""
    lines = []
    for name in special_names(code):
        if name in _VALUES:
            lines.append(f'export {name}="{_VALUES[name]}"')
        else:
            draft.note(where, f"{name} is not set on the nodes.", "Set it in `env` if it matters.")
    for name, function in _FUNCTIONS.items():
        if re.search(rf"(?<![\w/-]){name}\s", code):
            lines += [function, f"export -f {name}"]
    if "export -f srun" in lines:
        draft.note(where, "Every node runs all of it, also the steps outside `srun`.")
    if any(_ADDRESSES in line for line in lines):
        draft.note(where, "Its list of nodes holds the head's address, once for each node.")
    return lines
