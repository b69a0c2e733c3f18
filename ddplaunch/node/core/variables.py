"""Which environment variables are torchrun's."""

# What torchrun and ddplaunch tell each rank about its place in the job. A spec cannot set these.
SET_FOR_RANKS = frozenset(
    {
        *(f"{scope}RANK" for scope in ("", "LOCAL_", "GROUP_", "ROLE_", "NODE_")),
        *(f"{scope}WORLD_SIZE" for scope in ("", "LOCAL_", "GROUP_", "ROLE_")),
        "MASTER_ADDR",
        "MASTER_PORT",
        "ROLE_NAME",
        "TORCHELASTIC_RUN_ID",
        "TORCHELASTIC_USE_AGENT_STORE",
        "TORCHELASTIC_RESTART_COUNT",
        "TORCHELASTIC_MAX_RESTARTS",
    }
)


def is_torchruns(name: str) -> bool:
    """Whether torchrun sets this variable for a rank, or reads it in place of an option.

    Some providers preset such variables for a launcher of their own, so a login's are dropped.
    """
    return (
        name in SET_FOR_RANKS
        or name in ("TORCHELASTIC_ERROR_FILE", "NODE_WORLD_SIZE")
        or name.startswith("PET_")
    )
