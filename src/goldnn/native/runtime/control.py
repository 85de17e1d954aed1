"""What Python hands to generated code: the table of steps, and the control block that makes an entry point."""

import ctypes
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, NoReturn

import numpy as np

from goldnn.arithmetic import Array
from goldnn.native.runtime.pool import POOL

_METH_FASTCALL = 0x80
_NEW_FROM_DESCR = 94
"""The place of PyArray_NewFromDescr in the table of NumPy's C interface, which never changes."""


class ArrayType(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class StepField(IntEnum):
    """The words of a row in the table of steps."""

    KERNEL = 0
    TRIP_CYCLES = 0
    """A branch has no kernel. In its place: a rough cost of the steps that it repeats."""
    ARGUMENTS = 1
    BARRIER = 2
    JUMP = 3
    """For a branch, the distance to its label in rows. Otherwise 0."""
    BOUNDS = 4
    """From here on: the first unit of each part, and then the number of units."""


class Control(IntEnum):
    """The words of the control block."""

    FIRST_STEP = 0
    STEPS_END = 1
    PARTS = 2
    CONSTANTS = 3
    ARENA = 4
    POOL = 5
    THREADS = 6
    """The address of the number to use."""
    INPUT_COUNT = 7
    OUTPUT_COUNT = 8
    ARENA_IS_BUSY = 9
    HAS_LOOPS = 10
    NEW_ARRAY = 11
    """The address of NumPy's PyArray_NewFromDescr."""
    NDARRAY = 12
    """This and the next four are Python objects."""
    NONE = 13
    WHEN_BUSY = 14
    WHEN_FAILED = 15
    POLL = 16
    PORTS = 17
    """From here on: a `PortField` for each input, and then for each output."""


class PortField(IntEnum):
    """The words that say what an array must be."""

    DTYPE = 0
    RANK = 1
    SHAPE = 2


class _ControlBlock(np.ndarray[Any, Any]):
    keeps: tuple[object, ...]
    """What its words point to."""


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@cache
def _method(address: int) -> _MethodDef:
    return _MethodDef(b"run_partition", address, _METH_FASTCALL, None)


_NEW_BUILTIN_TYPE = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.POINTER(_MethodDef), ctypes.py_object, ctypes.c_void_p)
_new_builtin = _NEW_BUILTIN_TYPE(("PyCFunction_NewEx", ctypes.pythonapi))


@cache
def _numpy_function(index: int) -> int:
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    open_capsule = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    table = open_capsule(import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    address: int = table[index]
    return address


def entry_point(
    address: int,
    steps: Array,
    kept_alive: object,
    constants: Array,
    threads: Array,
    inputs: Sequence[ArrayType],
    outputs: Sequence[ArrayType],
    when_failed: Callable[[bytes], NoReturn],
    poll: Callable[[Any, int], None] | None,
    arena: Array,
    when_busy: Callable[..., list[Array] | None],
) -> Callable[..., list[Array] | None]:
    """A function from input arrays to new output arrays, or to None unless the inputs are exactly right and in C order.

    `address` is that of the code in `entry.py`. `kept_alive` owns the steps' code and borrowed weights. While one
    thread is using the arena, others' calls are passed on to `when_busy`. `threads` holds the number to use, which may
    change between calls. `when_failed` raises the error that a status record stands for. Loops need a `poll`.
    """
    ports = [*inputs, *outputs]
    shapes = [np.array(port.shape, np.intp) for port in ports]
    fields = {
        Control.FIRST_STEP: steps.ctypes.data,
        Control.STEPS_END: steps.ctypes.data + steps.nbytes,
        Control.PARTS: steps.shape[1] - StepField.BOUNDS - 1,
        Control.CONSTANTS: constants.ctypes.data,
        Control.ARENA: arena.ctypes.data,
        Control.POOL: POOL.address,
        Control.THREADS: threads.ctypes.data,
        Control.INPUT_COUNT: len(inputs),
        Control.OUTPUT_COUNT: len(outputs),
        Control.ARENA_IS_BUSY: 0,
        Control.NDARRAY: id(np.ndarray),
        Control.NEW_ARRAY: _numpy_function(_NEW_FROM_DESCR),
        Control.NONE: id(None),
        Control.WHEN_BUSY: id(when_busy),
        Control.WHEN_FAILED: id(when_failed),
        Control.HAS_LOOPS: poll is not None,
        Control.POLL: id(poll),
    }
    words = [fields[field] for field in sorted(fields)]
    for port, shape in zip(ports, shapes, strict=True):
        words += [id(np.dtype(port.dtype.type)), len(shape), shape.ctypes.data]
    control = np.array(words, np.int64).view(_ControlBlock)
    control.keeps = (steps, kept_alive, constants, threads, arena, shapes, when_busy, when_failed, poll)
    function: Callable[..., list[Array] | None] = _new_builtin(_method(address), control, None)
    return function
