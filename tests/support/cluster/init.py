"""The first process in a set of namespaces: furnishes them, and holds them until stdin ends.

It runs as a script, and takes its orders as one line of JSON.
"""

import ctypes
import json
import os
import signal
import sys
import time

READ_ONLY, REMOUNT, BIND = 1, 32, 4096
libc = ctypes.CDLL(None, use_errno=True)


def mount(source, target, kind="", flags=0, options=""):
    if libc.mount(source.encode(), target.encode(), kind.encode(), flags, options.encode()):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), target)


def furnish(orders):
    # Opened first, since the new file systems may cover them.
    binds = [(os.open(source, os.O_PATH), target) for source, target in orders["binds"]]
    for kind, target, options in orders["mounts"]:
        os.makedirs(target, exist_ok=True)
        mount(kind, target, kind, options=options)
    for source, target in binds:
        if not os.path.exists(target):
            os.makedirs(target)
        mount(f"/proc/self/fd/{source}", target, flags=BIND)
    for target in orders["read_only"]:
        mount("", target, flags=REMOUNT | BIND | READ_ONLY)
    for name, value in orders["sysctls"].items():
        with open("/proc/sys/" + name.replace(".", "/"), "w") as setting:
            setting.write(value)


def end_the_others():
    """Kill whatever shares this network namespace, as the kernel does for a PID namespace."""
    ours = os.readlink("/proc/self/ns/net")
    for pid in set(filter(str.isdigit, os.listdir("/proc"))) - {str(os.getpid())}:
        try:
            if os.readlink(f"/proc/{pid}/ns/net") == ours:
                os.kill(int(pid), signal.SIGKILL)
        except OSError:
            continue


def remove(folder):
    import shutil

    for _ in range(50):  # Hosts that are still dying may still write.
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            return
        time.sleep(0.1)


def main():
    orders = json.loads(sys.stdin.readline())
    if os.readlink("/proc/self/ns/net") == orders["outside"]:
        sys.exit("This must run in namespaces of its own.")
    pid = os.readlink("/proc/self")  # As seen from outside, until /proc is replaced.
    os.umask(0o022)
    furnish(orders)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the orphans.
    print(pid, flush=True)
    sys.stdin.read()
    if os.getpid() != 1:
        end_the_others()
    if orders["remove"]:
        remove(orders["remove"])


if __name__ == "__main__":
    main()
