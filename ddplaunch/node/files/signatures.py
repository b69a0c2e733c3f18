"""How both ends describe a file, link or folder.

A signature, "mode size digest", describes its content. A stamp needs only an lstat, and changes
whenever the content may have. Both are plain values, since thousands are loaded at every sync.
"""

from __future__ import annotations

import os
import stat
from typing import Callable, Iterator

BLOCK = 1 << 18


def stamp(status: os.stat_result) -> int:
    if stat.S_ISDIR(status.st_mode):
        return status.st_mode  # A folder's times move with its contents.
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))


def sign(path: str, status: os.stat_result, count: Callable[[int], object] = int) -> str:
    """`count` is told the size of each block that is read."""
    from hashlib import sha256  # Slow to import, and a sync with no change can do without.

    mode = status.st_mode & ~0o7000
    if stat.S_ISLNK(mode):
        mode |= 0o777  # macOS gives links a mode of their own.
    elif not stat.S_ISREG(mode):
        return f"{mode:o} 0 -"
    digest = sha256()
    for block in content(path, mode, status.st_size):
        digest.update(block)
        count(len(block))
    return f"{mode:o} {status.st_size} {digest.hexdigest()[:32]}"


def content(path: str, mode: int, size: int, offset: int = 0) -> Iterator[bytes]:
    """A link's target, or a file's first `size` bytes, which stay the same as a log grows."""
    if stat.S_ISLNK(mode):
        yield os.fsencode(os.readlink(path))
    elif size := size - offset:
        with open(path, "rb", buffering=0) as file:
            if offset:
                file.seek(offset)
            while size and (block := file.read(min(size, BLOCK))):
                size -= len(block)
                yield block


def mode_of(signature: str) -> int:
    return int(signature.split()[0], 8)


def size_of(signature: str) -> int:
    return int(signature.split()[1])


def digest_of(signature: str) -> str:
    return signature.split()[2]


def is_folder(signature: str | None) -> bool:
    return signature is not None and stat.S_ISDIR(mode_of(signature))


def alike(one: str | None, other: str | None) -> bool:
    """Whether they differ in permissions at most."""
    if one is None or other is None:
        return False
    same_kind = stat.S_IFMT(mode_of(one)) == stat.S_IFMT(mode_of(other))
    return same_kind and digest_of(one) == digest_of(other)


def lineage(path: str) -> Iterator[str]:
    """A relative path, and then each folder above it."""
    while path:
        yield path
        path = path.rpartition("/")[0]
