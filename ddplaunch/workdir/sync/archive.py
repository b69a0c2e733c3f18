"""The stream that carries changes to a node, where `node.files.sync.install` unpacks it."""

from __future__ import annotations

import hashlib
import json
import zlib
from collections.abc import Iterator

from ddplaunch.errors import ClusterError, Problem
from ddplaunch.node.files.signatures import BLOCK, content, digest_of, is_folder, mode_of, size_of
from ddplaunch.node.files.sync.install import Order
from ddplaunch.workdir.sync.changes import Changes
from ddplaunch.workdir.sync.scan import Scan, Tree, reading


class Archive:
    def __init__(self, scan: Scan, tree: Tree, overwrite: bool, changes: Changes) -> None:
        self._source = scan.sync.source
        order = Order(
            version=tree.version,
            source=scan.source,
            ignored=sorted(scan.folder.forced),
            overwrite=overwrite,
            put={path: tree.signatures[path] for path in sorted(changes.put)},
            keep={path: tree.signatures[path] for path in sorted(changes.keep)},
            remove=sorted(changes.remove),
            forget=sorted(changes.forget),
        )
        self._put = order["put"]
        self._order = json.dumps(order).encode() + b"\n"
        self.size = len(self._order) + sum(map(size_of, self._put.values()))

    def chunks(self) -> Iterator[tuple[bytes, int]]:
        """Compressed chunks, each with how much of `size` it completes.

        The last comes only once every file has proved to be what the scan saw.
        """
        held, done = bytearray(), 0
        for block in self._blocks():
            held += block
            while len(held) > BLOCK:
                done += BLOCK
                yield _compress(held[:BLOCK]), done
                del held[:BLOCK]
        yield _compress(held), self.size

    def _blocks(self) -> Iterator[bytes]:
        yield self._order
        with reading():
            for path, signature in self._put.items():
                if is_folder(signature):
                    continue
                digest = hashlib.sha256()
                file = f"{self._source}/{path}"
                for block in content(file, mode_of(signature), size_of(signature)):
                    digest.update(block)
                    yield block
                if not digest.hexdigest().startswith(digest_of(signature)):
                    what = f"{file} changed while it was being sent."
                    raise ClusterError(
                        Problem("", what, "Sync again, or list it in `sync.exclude`.")
                    )


def _compress(data: bytearray) -> bytes:
    """Weights and archives do not shrink, and trying would be slower than a fast link."""
    sample = b"".join(data[at : at + 1024] for at in range(0, len(data), BLOCK // 8))
    return zlib.compress(data, 4 if len(zlib.compress(sample, 1)) < 0.95 * len(sample) else 0)
