"""Two ranks time each way between them, in turns, so that all the ways meet the same noise.

Given ssh's arguments for rank 0's node, rank 1 also forwards ports with `ssh -L`.
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import threading
import time

import torch
import torch.distributed as dist

SIZE = 128 << 20
ROUNDS = 7
FORWARDS = {"ssh -L": (7001, []), "ssh -L, AES-GCM": (7002, ["-c", "aes128-gcm@openssh.com"])}


def send(line):
    block = bytes(1 << 20)
    for _ in range(SIZE // len(block)):
        line.sendall(block)


def receive(line):
    block, left = bytearray(1 << 20), SIZE
    while left:
        left -= line.recv_into(block, min(left, len(block)))


def one_way(line):
    (send if rank else receive)(line)


def both_ways(line):
    sender = threading.Thread(target=send, args=[line])
    sender.start()
    receive(line)
    sender.join()


def megabytes_a_second(work, argument):
    dist.barrier()
    began = time.perf_counter()
    work(argument)
    dist.barrier()
    return SIZE / (time.perf_counter() - began) / 1e6


def milliseconds_a_hop(line):
    times = []
    for _ in range(200):
        began = time.perf_counter()
        if rank:
            line.send(line.recv(1))
        else:
            line.send(b"?")
            line.recv(1)
        times.append(time.perf_counter() - began)
    return statistics.median(times) / 2 * 1000


def join(host, port):
    if not rank:
        line = server.accept()[0]
    else:
        deadline = time.monotonic() + 20
        while (line := socket.socket()).connect_ex((host, port)):
            assert time.monotonic() < deadline
            time.sleep(0.05)
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return line


dist.init_process_group("gloo")
rank = dist.get_rank()
server = socket.create_server(("", 0))
ports = [server.getsockname()[1]]
dist.broadcast_object_list(ports)
lines = {"job": join(os.environ["MASTER_ADDR"], ports[0])}
for name, (port, flags) in FORWARDS.items() if sys.argv[1:] else ():
    if rank:
        subprocess.Popen(["ssh", "-qN", f"-L{port}:127.0.0.1:{ports[0]}", *flags, *sys.argv[1:]])
    lines[name] = join("127.0.0.1", port)

tensor = torch.zeros(SIZE // 4)
samples = {name: {"one way": [], "both ways": [], "hop": []} for name in lines}
samples["job"]["all-reduce"] = []
for _ in range(ROUNDS):
    samples["job"]["all-reduce"].append(megabytes_a_second(dist.all_reduce, tensor))
    for name, line in lines.items():
        samples[name]["one way"].append(megabytes_a_second(one_way, line))
        samples[name]["both ways"].append(megabytes_a_second(both_ways, line))
        samples[name]["hop"].append(milliseconds_a_hop(line))
if not rank:
    print("samples", json.dumps(samples))
dist.barrier()
dist.destroy_process_group()
