"""The stack that is read from outside is the one that Python itself gives."""

import ast
import contextlib
import os
import random
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

from ddplaunch.diagnosis.stacks import main_thread
from ddplaunch.node.in_job import interpreter
from ddplaunch.node.system import python_stack
from tests.support.cluster import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def find_pythons():
    """One of each release and kind of build, oldest first."""
    paths = [
        sys.executable,
        *Path(__file__).parents[3].glob(".venv-*/bin/python"),
        *Path.home().glob(".pyenv/versions/3.*/bin/python"),
        *(shutil.which(f"python3.{minor}{kind}") for minor in range(8, 30) for kind in ("", "t")),
    ]
    ask = "import sys; print((sys.version_info[1], sys.abiflags))"
    found = {}
    for path in filter(None, paths):
        if "shims" not in Path(path).parts:  # pyenv's are slow, and lead to the versions above.
            answer = subprocess.run([path, "-Sc", ask], capture_output=True, text=True)
            if answer.returncode == 0:
                found.setdefault(ast.literal_eval(answer.stdout), str(path))
    return {f"3.{minor}{kind}": found[minor, kind] for minor, kind in sorted(found) if minor >= 8}


PYTHONS = find_pythons()
every_python = pytest.mark.parametrize("python", PYTHONS.values(), ids=PYTHONS)

START = f"""
import os, sys
sys.path.insert(0, {os.path.dirname(interpreter.__file__)!r})
from interpreter import describe
del sys.path[0]

def introduce():
    print(repr((os.getpid(), describe())), flush=True)

def own_stack():
    frame, frames = sys._getframe(1), []
    while frame:
        frames.append((frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        frame = frame.f_back
    return (ascii(frames) + "\\n").encode()

def pause():  # On one line, so that the stack stays the same until the test answers.
    os.write(1, own_stack()); os.read(0, 1)
"""


def shown(name):
    escaped = name[:500].encode("ascii", "backslashreplace").decode()
    return escaped.replace("\n", "\\x0a").replace("\x7f", "\\x7f") + "..." * (len(name) > 500)


class Target:
    """A program that calls `introduce`, and then `pause` wherever its stack is to be compared."""

    def __init__(self, process):
        self.process = process
        self.pid, self.description = ast.literal_eval(process.stdout.readline())
        self.memory = os.open(f"/proc/{self.pid}/mem", os.O_RDONLY)

    def read(self):
        return python_stack.read(self.memory, self.description)

    def own_dump(self):
        frames = ast.literal_eval(self.process.stdout.readline() or "[]")
        lines = [f'  File "{shown(f)}", line {line} in {shown(name)}\n' for f, line, name in frames]
        more = ["  ...\n"] * (len(lines) > 100)
        return "".join(["Stack (most recent call first):\n", *lines[:100], *more]) if lines else ""

    def resume(self):
        os.write(self.process.stdin.fileno(), b".")

    def compare_at_each_pause(self):
        dumps = []
        while dump := self.own_dump():
            dumps.append(dump)
            assert self.read() == dump
            self.resume()
        assert self.process.wait() == 0
        return dumps


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(python, program):
            (tmp_path / "target.py").write_text(START + program, encoding="utf-8")
            command = [python, "-B", tmp_path / "target.py"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            stack.callback(process.kill)
            target = Target(process)
            stack.callback(os.close, target.memory)
            return target

        yield start


KINDS_OF_FRAME = r"""
import asyncio, atexit, threading
introduce()
pause()

def generator():
    yield pause()
def delegating():
    yield from generator()
list(delegating())

async def items():
    await asyncio.sleep(0)
    yield pause()
async def coroutine():
    async for _ in items():
        pass
asyncio.run(coroutine())

sorted([1], key=lambda _: [pause() for _ in "a"])

class Thing:
    def __init__(self, wait):
        if wait:
            pause()
    @property
    def value(self):
        return pause()
def make_many():  # Often enough for the interpreter to specialise the call.
    for index in range(3000):
        thing = Thing(index == 2999)
    return thing
make_many().value

def closure(value):
    def inner():
        try:
            raise ValueError(value)
        except ValueError:
            print(
                end="",
                flush=pause(),
            )
    inner()
closure(1)

class Name(str):
    pass
for file, name in [
    ("caf\xe9.py", "\xe9t\xe9"),
    ("\u8a13\u7df4.py", "\u5b66\u7fd2"),
    ("\U0001f600\udcff\n\x7f\\.py", "f"),
    ("long/" * 200, "g" * 300),
    (Name("subclass.py"), "f"),
]:
    exec(compile(f"def {name}(): pause()\n{name}()", file, "exec"))

far = "for _ in 'a':\n" + "  x = 1\n" * 700 + "\n" * 5000 + "  x = [" + "x, " * 300 + "]; pause()\n"
exec(far + "max(\n" + "\n" * 300 + "[1], key=lambda _: pause())")

def deep(depth):
    return deep(depth - 1) if depth else pause()
deep(97), deep(98), deep(600)

sys.settrace(lambda *_: None)
closure(2)
sys.settrace(None)

done = threading.Event()
for _ in range(120):
    threading.Thread(target=done.wait).start()
pause()
done.set()
atexit.register(pause)
"""


@every_python
def test_every_kind_of_frame_is_as_python_gives_it(start, python):
    dumps = start(python, KINDS_OF_FRAME).compare_at_each_pause()
    assert len(dumps) == 20
    assert "\u5b66\u7fd2" in [frame.function for dump in dumps for frame in main_thread(dump)]


def test_the_text_is_faulthandlers(start):
    program = """
import faulthandler
def \xe9\u5b66():
    faulthandler.dump_traceback(1, False); os.write(1, b"end\\n"); os.read(0, 1)
introduce()
\xe9\u5b66()
"""
    target = start(sys.executable, program)
    assert "".join(iter(target.process.stdout.readline, "end\n")) == target.read()


@every_python
def test_a_forked_child_describes_itself(start, python):
    program = "describe()\nif os.fork():\n    os.wait()\nelse:\n    introduce()\n    pause()"
    assert len(start(python, program).compare_at_each_pause()) == 1


@every_python
def test_describing_leaves_no_descriptor_and_imports_one_module(start, python):
    program = """
before = os.listdir("/proc/self/fd"), {*sys.modules, "_ctypes"}
introduce()
assert before == (os.listdir("/proc/self/fd"), {*sys.modules})
pause()
"""
    assert len(start(python, program).compare_at_each_pause()) == 1


@pytest.mark.slow
def test_frames_that_torch_has_compiled(start):
    program = """
introduce()
import torch
wait = torch.compiler.disable(pause)

@torch.compile(backend="eager")
def step(x):
    x = x + 1
    wait()
    x = x * 2
    wait()
    return x - 1

step(torch.ones(1)), step(torch.ones(1))
"""
    dumps = start(sys.executable, program).compare_at_each_pause()
    assert ["resume_in_step" in dump for dump in dumps] == [False, True] * 2


def functions(dump):
    return [frame.function for frame in main_thread(dump)]


def test_a_process_that_holds_the_gil_or_is_stopped(start):
    target = start(sys.executable, "def stuck():\n    sum(range(1 << 60))\nintroduce()\nstuck()")
    wait_until(lambda: functions(target.read()) == ["stuck", "<module>"])
    os.kill(target.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, target.pid, os.WSTOPPED)
    assert functions(target.read()) == ["stuck", "<module>"]


@pytest.mark.parametrize("end", ["os._exit(0)", "os.execlp('cat', 'cat')"])
def test_a_process_that_is_gone_has_no_stack(start, end):
    target = start(sys.executable, f"introduce()\npause()\n{end}")
    assert target.own_dump() == target.read() != ""
    target.resume()
    wait_until(lambda: target.read() == "")


@every_python
def test_garbage_never_raises(start, python, monkeypatch):
    target = start(python, "introduce()\nsorted([1], key=lambda _: pause())")
    target.own_dump()
    pread, chance = os.pread, random.Random(0)

    def damaged(*args):
        data = bytearray(pread(*args))
        for _ in range(chance.choice([0, 0, 1, 20]) if data else 0):
            data[chance.randrange(len(data))] = chance.randrange(256)
        return bytes(data)

    monkeypatch.setattr(os, "pread", damaged)
    form = r'(Stack .*\n(  File "[ -~]*", line \S+ in [ -~]*\n)+)?'
    dumps = [target.read() for _ in range(300)]
    assert any(dumps)
    assert [dump for dump in dumps if not re.fullmatch(form, dump)] == []


# Each line calls at most one function, and names it, so a false stack can be told from a true one.
BUSY = """
import select, threading

def leaf(x):
    return x + 1
def numbers(count):
    for x in range(count):
        yield leaf(x)
def recurse(depth):
    if depth:
        return recurse(depth - 1) + 1
    return leaf(-1)
def through_c(count):
    return sum(map(leaf, range(count)))
def consume(count):
    return sum(numbers(count))
def work():
    total = recurse(7)
    total += through_c(4)
    total += consume(4)
    return total
def main():
    while not stop:
        assert work() == 27

def churn():
    while not select.select([0], [], [], 0)[0]:
        threads = [threading.Thread(target=work) for _ in range(4)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    stop.append(True)

stop = []
sys.setswitchinterval(0.0005)
threading.Thread(target=churn).start()
introduce()
main()
print("right")
"""


def is_true(dump):
    source = ["", *(START + BUSY).split("\n")]
    frames = main_thread(dump)
    calls = pairwise(frames)
    return functions(dump)[-2:] == ["main", "<module>"] and all(
        callee.function in source[caller.line] for callee, caller in calls
    )


def busy_cases():
    newest = list(PYTHONS)[-1]
    yield pytest.param(sys.executable, 2000, id="quick")
    for name in dict.fromkeys(["3.8", "3.11", newest]):
        if name in PYTHONS:
            yield pytest.param(PYTHONS[name], 50_000, id=name, marks=pytest.mark.slow)


@pytest.mark.parametrize(("python", "reads"), list(busy_cases()))
def test_a_busy_process_is_unharmed_and_nearly_every_stack_is_true(start, python, reads):
    target = start(python, BUSY)
    wait_until(lambda: "work" in functions(target.read()))
    dumps = Counter(target.read() for _ in range(reads))
    target.resume()
    assert (target.process.stdout.read(), target.process.wait()) == ("right\n", 0)
    false = Counter({dump: count for dump, count in dumps.items() if not is_true(dump)})
    assert false.total() < reads * 0.02, false.most_common(3)
