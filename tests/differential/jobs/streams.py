"""Ranks that do unusual things with their descriptors."""

import os
import sys
import time


def reads_stdin():
    print(repr(sys.stdin.read()), sys.stdin.isatty())


def opens_its_streams_by_name():
    for path in ("/dev/stdout", "/proc/self/fd/2"):
        with open(path, "a") as stream:
            print(path, file=stream)


def prints_every_byte_and_no_last_newline():
    os.write(1, bytes(range(256)) + b"\r\n\x1b[2J\rhalf a line")


def floods():
    for number in range(20_000):
        print(number, "x" * 200)
    print("y" * 5_000_000)


def moves_its_output_to_a_file():
    log = os.open("own.log", os.O_WRONLY | os.O_CREAT, 0o666)
    os.dup2(log, 1)
    os.dup2(log, 2)
    time.sleep(2)
    print("still here")


def closes_everything_and_saves():
    os.closerange(0, 1024)
    with open("saved.pt", "wb") as checkpoint:  # It is descriptor 0.
        time.sleep(1)
        checkpoint.write(b"\0weights")
    os._exit(0)


def leaves_a_buffer_to_the_exit():
    streams.append(open(1, "w", closefd=False))  # noqa: SIM115
    streams[0].write("flushed at the exit\n")


streams = []
