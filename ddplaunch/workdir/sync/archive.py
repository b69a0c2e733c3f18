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
from ddplaunch.workdir.sync.scan import Scan, Tree


class Archive:
    def __init__(self, scan: Scan, tree: Tree, overwrite: bool, changes: Changes) -> None:
        self._scan = scan
        self._offsets = dict(changes.offsets)
        order = Order(
            version=tree.version,
            source=scan.source,
            ignored=sorted(scan.folder.forced),
            overwrite=overwrite,
            put={path: tree.signatures[path] for path in sorted(changes.put)},
            offsets=self._offsets,
            keep={path: tree.signatures[path] for path in sorted(changes.keep)},
            remove=sorted(changes.remove),
            forget=sorted(changes.forget),
        )
        self._put = order["put"]
        self._order = json.dumps(order).encode() + b"\n"
        unsent = sum(map(size_of, self._put.values())) - sum(self._offsets.values())
        self.size = len(self._order) + unsent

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
        with self._scan.reading():
            for path, signature in self._put.items():
                if not is_folder(signature):
                    yield from self._content(path, signature)

    def _content(self, path: str, signature: str) -> Iterator[bytes]:
        file, size = self._scan.folder.locate(path), size_of(signature)
        digest, offset = hashlib.sha256(), self._offsets.get(path, 0)
        end = offset
        for block in content(file, mode_of(signature), size, offset):
            digest.update(block)
            end += len(block)
            yield block
        # A node checks the content of a file that it got in several goes.
        if not (end == size if offset else digest.hexdigest().startswith(digest_of(signature))):
            fix = "Sync again" + ("." if self._scan.data else ", or list it in `sync.exclude`.")
            raise ClusterError(Problem("", f"{file} changed while it was being sent.", fix))


def _compress(data: bytearray) -> bytes:
    """Weights and archives do not shrink, and trying would be slower than a fast link."""
    sample = b"".join(data[at : at + 1024] for at in range(0, len(data), BLOCK // 8))
    return zlib.compress(data, 4 if len(zlib.compress(sample, 1)) < 0.95 * len(sample) else 0)
