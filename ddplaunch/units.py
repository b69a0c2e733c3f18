"""Amounts, as a person reads them."""


def size(amount: float, binary: bool = False) -> str:
    """Bytes. `binary` counts in KiB, MiB and GiB, to agree with `df`, `ulimit` and `nvidia-smi`."""
    units = ["B", "KiB", "MiB", "GiB", "TiB"] if binary else ["B", "kB", "MB", "GB", "TB"]
    step = 1024 if binary else 1000
    while amount >= step and len(units) > 1:
        amount /= step
        del units[0]
    number = f"{amount:.0f}" if units[0] == "B" else f"{amount:.1f}"
    return f"{number.removesuffix('.0') if binary else number} {units[0]}"


def link_speed(megabits: int) -> str:
    return f"{megabits / 1000:g} Gbit/s"
