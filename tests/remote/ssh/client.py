"""Runs on the launcher: `dial` connects to nodes all at once, as the product does."""

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from ddplaunch.errors import ClusterError
from ddplaunch.remote.ssh.dialer import Dialer
from ddplaunch.spec.resolved import Node


def node(host, **keys):
    keys["ssh_options"] = tuple(keys.get("ssh_options", ()))
    return Node(**{"name": host, "host": host, "user": "ubuntu", **keys})


def output(connection, command):
    channel = connection.open(command)
    text = b"".join(iter(lambda: channel.receive(20), b"")).decode()
    channel.close()
    return text


def threads_end():
    deadline = time.monotonic() + 20
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            thread.join(max(0, deadline - time.monotonic()))
            assert not thread.is_alive(), thread


def dial(nodes, answers=None, typing=0, seconds=None, rounds=1):
    asked, told = [], []

    def ask(question):
        asked.append(question)
        time.sleep(typing)
        return answers.pop(0)

    def hostname(keys):
        try:
            connection = dialer.connect(node(**keys))
        except ClusterError as error:
            return str(error)
        name = output(connection, "hostname").strip()
        connection.close()
        return name

    if seconds:
        sys.modules[Dialer.__module__].CONNECT_SECONDS = seconds
    dialer = Dialer(None if answers is None else ask, told.append)
    with ThreadPoolExecutor(len(nodes)) as pool:
        for _ in range(rounds):
            results = list(pool.map(hostname, nodes))
    dialer.close()
    threads_end()
    return {"results": results, "asked": asked, "told": told}


if __name__ == "__main__":
    print(json.dumps(dial(**json.load(sys.stdin))))
