"""A registry with one image, my/trainer:1. Run it on the launcher, with the number of hosts.

It sends the layer only once that many are asking, and slowly enough for a bar to move.
"""

import gzip
import hashlib
import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.cluster.containers import CONFIG, layer

PORT = 5000
SIZE = 4_000_000
OCI = "application/vnd.oci.image"


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def described(kind, data):
    return {"mediaType": f"{OCI}.{kind}", "digest": digest(data), "size": len(data)}


def serve(hosts):
    files = layer(ballast=os.urandom(SIZE))
    packed = gzip.compress(files, 1)
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
    rootfs = {"type": "layers", "diff_ids": [digest(files)]}
    config = {"architecture": architecture, "os": "linux", "config": CONFIG, "rootfs": rootfs}
    config = json.dumps(config).encode()
    parts = {
        "config": described("config.v1+json", config),
        "layers": [described("layer.v1.tar+gzip", packed)],
    }
    manifest = json.dumps({"schemaVersion": 2, **parts}).encode()
    paths = {
        "/v2/": b"{}",
        **{f"/v2/my/trainer/manifests/{name}": manifest for name in ("1", digest(manifest))},
        **{f"/v2/my/trainer/blobs/{digest(blob)}": blob for blob in (config, packed)},
    }
    everyone = threading.Barrier(hosts, timeout=60)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path not in paths:
                self.send_error(404)
                return
            data = paths[self.path]
            if data is packed:
                everyone.wait()
            self.send_response(200)
            self.send_header("Content-Type", f"{OCI}.manifest.v1+json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            for start in range(0, len(data), SIZE // 8):
                time.sleep(0.2 * bool(start))
                self.wfile.write(data[start : start + SIZE // 8])

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("", PORT), Handler)
    print("listening", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    serve(int(sys.argv[1]))
