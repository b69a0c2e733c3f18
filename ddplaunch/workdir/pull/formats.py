"""Tells from a file's own format whether all of it is there.

This is the only evidence where the writer has died, has paused, or is on another machine.
"""

from __future__ import annotations

import json
import os
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ddplaunch.node.files.signatures import BLOCK

_MOST_JSON = 100 * 10**6
_ENDS = {  # By how a file starts. Others may start alike, so a missing end proves nothing.
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): b".",  # pickle
    (b"\x89PNG",): b"IEND\xaeB`\x82",
    (b"\xff\xd8\xff",): b"\xff\xd9",  # JPEG
    (b"%PDF",): b"%%EOF\n",
}


def is_whole(path: Path, name: str) -> bool:
    """Whether its format shows that. A file of an unknown format is neither whole nor torn."""
    if (verdict := _check_structure(path, name)) is not None:
        return verdict
    if name.endswith(".json") and path.stat().st_size < _MOST_JSON:
        with suppress(ValueError, RecursionError):
            json.loads(path.read_bytes())
            return True
    with path.open("rb") as file:
        head, tail = file.read(4), _tail(file)
    return any(head.startswith(start) and tail.endswith(end) for start, end in _ENDS.items())


def is_torn(path: Path, name: str) -> bool:
    return _check_structure(path, name) is False


def _check_structure(path: Path, name: str) -> bool | None:
    """Whether it is whole, or None if that cannot be told."""
    with path.open("rb") as file:
        if file.read(4) == b"PK\x03\x04":  # What torch.save and numpy.savez write.
            return _is_whole_zip(file)
        return _is_whole_safetensors(file) if name.endswith(".safetensors") else None


def _is_whole_zip(file: BinaryIO) -> bool | None:
    try:
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            for entry in entries:
                # Reading checks the CRC, which shows a rewrite that kept the file's size.
                # torch can be told to leave CRCs out.
                if entry.CRC and entry.compress_type == zipfile.ZIP_STORED:
                    with archive.open(entry) as content:
                        while content.read(BLOCK):
                            pass
    except (zipfile.BadZipFile, EOFError, OSError):
        return False
    except (RuntimeError, ValueError):  # Encrypted, or otherwise beyond `zipfile`.
        return None
    # A shard of torch.distributed.checkpoint is many archives in a row, and may lack the last.
    is_single = any(entry.header_offset == 0 for entry in entries)
    return (is_single and _tail(file).startswith(b"PK\x05\x06")) or None


def _is_whole_safetensors(file: BinaryIO) -> bool | None:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    if length > _MOST_JSON:  # Something else under that name, such as a git-lfs pointer.
        return None
    try:
        tensors = json.loads(file.read(length))
        ends = [tensors[key]["data_offsets"][1] for key in tensors if key != "__metadata__"]
        return bool(size >= 8 + length + max(ends, default=0))
    except (ValueError, LookupError, TypeError):
        return False


def _tail(file: BinaryIO) -> bytes:
    """The last 22 bytes, which in a zip are its closing record."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - 22))
    return file.read()
