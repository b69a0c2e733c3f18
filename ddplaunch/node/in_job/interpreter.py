"""Says where this interpreter keeps its main thread's stack, for `system/python_stack.py`.

CPython's structures change with each release and build. So each field is found by making an
object with a known value in it and looking for that value. Memory is read through /proc, where a
wrong guess raises an error and cannot crash the process.

This file is copied beside the hook, and runs at the start of every rank: it imports little.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_SEARCHED = 256  # Every field that is needed lies within this many bytes of its object's start.
_UNKNOWN = "This Python lays out its objects in an unknown way."


def describe() -> "dict[str, Any]":
    """Addresses, and offsets in bytes. Call it in the main thread."""
    if sys.implementation.name != "cpython" or sys.maxsize < 1 << 32 or sys.byteorder != "little":
        raise RuntimeError("Only the stack of a 64-bit little-endian CPython can be read.")
    memory = os.open("/proc/self/mem", os.O_RDONLY)
    try:
        thread = _thread_state()
        return {
            "version": list(sys.version_info[:2]),
            "none": id(None),
            "thread": thread,
            "path_to_frame": _path_to_frame(memory, thread),
            **_strings(memory),
            **_code(memory),
            **_frames(memory),
        }
    finally:
        os.close(memory)


def _thread_state() -> int:
    # `ctypes` itself takes several times as long to import, and its `pythonapi` is the script's.
    native: Any = __import__("_ctypes")
    pointer = type("pointer", (native._SimpleCData,), {"_type_": "P"})
    flags = native.FUNCFLAG_CDECL | native.FUNCFLAG_PYTHONAPI
    function = type("function", (native.CFuncPtr,), {"_flags_": flags, "_restype_": pointer})
    return int(function(native.dlsym(native.dlopen(None), "PyThreadState_Get"))())


def _word(memory: int, address: int) -> int:
    return int.from_bytes(os.pread(memory, 8, address), "little")


def _offset(memory: int, known: "dict[int, int]", width: "Any" = "Q", tag: int = 0) -> int:
    """The first offset at which each object holds its value. `known` maps address to value."""
    objects = [memoryview(os.pread(memory, _SEARCHED, at)).cast(width) for at in known]
    for index, fields in enumerate(zip(*objects)):
        if [field & ~tag for field in fields] == list(known.values()):
            return index * objects[0].itemsize
    raise RuntimeError(_UNKNOWN)


def _strings(memory: int) -> "dict[str, Any]":
    narrow, wide, wide_bytes = "ddplaunch's sample", "\u4e01\u4e02\u4e03", b"\1\x4e\2\x4e\3\x4e"
    length = _offset(memory, {id(narrow): len(narrow), id(wide): len(wide)})
    state = length + 16  # The hash lies between them.
    # Five bits: three for the bytes of a character, then "data follows the header", then "ASCII".
    expected = {narrow: 0b11001, "\xe9\xe8": 0b01001, wide: 0b01010, "\U0001f600": 0b01100}
    for shift in range(28):
        if all(_word(memory, id(s) + state) >> shift & 31 == bits for s, bits in expected.items()):
            return {
                "str_length": length,
                "str_state": [state, shift],
                "ascii_data": os.pread(memory, _SEARCHED, id(narrow)).index(narrow.encode()),
                "wide_data": os.pread(memory, _SEARCHED, id(wide)).index(wide_bytes),
            }
    raise RuntimeError(_UNKNOWN)


def _code(memory: int) -> "dict[str, Any]":
    code = describe.__code__.replace(co_name="sample", co_firstlineno=0x12345678)
    code = code.replace(co_flags=code.co_flags | 0x1000000)  # No other field has such a value.
    table = getattr(code, "co_linetable" if sys.version_info >= (3, 10) else "co_lnotab")
    if sys.version_info >= (3, 11):  # A later release may change the table's format.
        if sum((byte & 7) + 1 for byte in table if byte & 128) * 2 != len(code.co_code):
            raise RuntimeError(_UNKNOWN)
    at = id(code)
    return {
        "type": _offset(memory, {at: id(type(code))}),
        "bytes_length": _offset(memory, {id(table): len(table)}),
        "bytes_data": bytes.__basicsize__ - 1,
        "code_type": id(type(code)),
        "code_file": _offset(memory, {at: id(code.co_filename)}),
        "code_name": _offset(memory, {at: id(code.co_name)}),
        "code_lines": _offset(memory, {at: id(table)}),
        "code_first_line": _offset(memory, {at: code.co_firstlineno}, "I"),
        "code_flags": _offset(memory, {at: code.co_flags}, "I"),
        "code_instructions": type(code).__basicsize__,
    }


def _frames(memory: int) -> "dict[str, Any]":
    # The caller stands still while this runs, so its instruction is known.
    caller = sys._getframe(1)
    own, at = _frame_address(memory, sys._getframe()), _frame_address(memory, caller)
    width = "Q" if sys.version_info >= (3, 11) else "I"
    # A position can be a small number that another field holds by chance, so use two frames.
    sample = _suspended()
    next(sample)
    positions = {_frame_address(memory, f): _position(f) for f in (caller, sample.gi_frame)}
    return {
        "frame_caller": _offset(memory, {own: at}),
        "frame_code": _offset(memory, {at: id(caller.f_code)}, tag=7),
        "frame_position": _offset(memory, positions, width),
    }


def _suspended() -> "Any":
    yield


def _frame_address(memory: int, frame: "FrameType") -> int:
    """From 3.11 a frame object only points to the frame, in its second field."""
    if sys.version_info >= (3, 11):
        return _word(memory, id(frame) + object.__basicsize__ + 8)
    return id(frame)


def _position(frame: "FrameType") -> int:
    """How a frame notes its instruction: as an address, an index or a count of bytes."""
    if sys.version_info >= (3, 11):
        return id(frame.f_code) + type(frame.f_code).__basicsize__ + frame.f_lasti
    return frame.f_lasti // 2 if sys.version_info >= (3, 10) else frame.f_lasti


def _path_to_frame(memory: int, thread: int) -> "list[int]":
    """The offsets of the one or two pointers that lead from the thread to its innermost frame."""
    # Each read is made from this very frame, since a helper's would be the innermost one.
    own = _frame_address(memory, sys._getframe())
    fields = list(memoryview(os.pread(memory, _SEARCHED, thread)).cast("Q"))
    if own in fields:
        return [8 * fields.index(own)]
    for index, address in enumerate(fields):
        try:
            inner = list(memoryview(os.pread(memory, 24, address)).cast("Q"))
        except (OSError, OverflowError):  # This field is no pointer.
            continue
        if own in inner:
            return [8 * index, 8 * inner.index(own)]
    raise RuntimeError(_UNKNOWN)
