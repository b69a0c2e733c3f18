"""Ranks that would notice if their stacks were taken by a signal, or from inside."""

import ctypes
import faulthandler
import os
import signal
import threading
import time

from cues import disturbed


def _idle():
    while disturbed():
        time.sleep(0.05)


def churns_threads():
    while disturbed():
        threads = [threading.Thread(target=sum, args=[range(1000)]) for _ in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        time.sleep(0.002)


def sleeps_in_libc():
    results = set()
    while disturbed():
        results.add(ctypes.CDLL(None).usleep(100_000))
        results.add(ctypes.PyDLL(None).poll(None, 0, 100))  # This one keeps the GIL.
    print(results)


def closes_descriptors_and_saves():
    os.closerange(3, 1024)
    shards = [os.open(f"shard{n}.pt", os.O_WRONLY | os.O_CREAT, 0o666) for n in range(8)]
    _idle()
    for shard in shards:
        os.write(shard, b"weights")


def handles_every_signal():
    received = []
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, lambda number, _: received.append(number))
    _idle()
    print(received)


def has_its_own_faulthandler():
    faulthandler.enable()
    faulthandler.register(signal.SIGURG, all_threads=False)
    faulthandler.dump_traceback_later(1000, exit=True)
    _idle()
    signal.raise_signal(signal.SIGURG)
