"""The generated function through which Python runs a stretch.

A tiny model takes a microsecond or two, which checking arrays and making new ones in Python would double. So this is a
built-in function, of CPython's METH_FASTCALL kind, that does both through the C interfaces of CPython and NumPy.
"""

import ctypes
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Tensor
from goldnn.native.code import load_for_good
from goldnn.native.ir import Function, Pointer
from goldnn.native.kernels import SYMBOL
from goldnn.native.memory import ARENA_SLOT, CONSTANTS_SLOT, FIRST_CALLER_SLOT
from goldnn.native.runtime.driver import Row, run_steps, word
from goldnn.native.runtime.pool import POOL
from goldnn.native.targets import Target

# The leading fields of NumPy's array structure, and its flag for C order: parts of its stable binary interface.
_TYPE = object.__basicsize__ - 8
_DATA, _RANK, _SHAPE, _, _, _DTYPE, _FLAGS = range(object.__basicsize__, object.__basicsize__ + 56, 8)
_C_CONTIGUOUS = 1
_METH_FASTCALL = 0x80


class _Control(IntEnum):
    """The words of the function's `self`. Then come three for each input, and one for each output."""

    STEPS, END, PARTS, CONSTANTS, ARENA, POOL, THREADS, INPUTS, OUTPUTS, BUSY = range(10)
    NDARRAY, EMPTY, NONE, ELSEWHERE, PORTS = range(10, 15)


class _ControlBlock(np.ndarray[Any, Any]):
    keeps: tuple[object, ...]
    """What its words point to."""


def _python(f: Function, name: str, *arguments: Any) -> Pointer:
    return f.pointer(f.invocation(name, "ptr", *arguments))


def _is_null(pointer: Pointer) -> Any:
    return pointer.function.emit(f"icmp eq {pointer}, null", bool)


def _entry_text(target: Target) -> str:
    f = Function(SYMBOL, ["ptr", "ptr", "int64"], returns="ptr")
    block, arguments, given = f.parameters
    control, refuse = (block + _DATA).load_pointer(), f.label()

    def number(field: _Control) -> Any:
        return word(control, field).load(np.int64)

    def pointer(field: _Control) -> Pointer:
        return word(control, field).load_pointer()

    def refuse_if(condition: Any) -> None:
        with f.when(condition):
            f.go(refuse)

    inputs, outputs, ports = number(_Control.INPUTS), number(_Control.OUTPUTS), word(control, _Control.PORTS)
    slots = f.stack((FIRST_CALLER_SLOT + inputs + outputs) * 8)
    word(slots, CONSTANTS_SLOT).store(pointer(_Control.CONSTANTS))
    word(slots, ARENA_SLOT).store(pointer(_Control.ARENA))
    refuse_if(given != inputs)
    with f.when(inputs > 0), f.loop(0, inputs) as each:
        array, port = (arguments + each.index * 8).load_pointer(), ports + each.index * 24
        refuse_if((array + _TYPE).load(np.int64) != number(_Control.NDARRAY))
        rank = (array + _RANK).load(np.int32).astype(np.int64)
        refuse_if(((array + _DTYPE).load(np.int64) != port.load(np.int64)) | (rank != word(port, 1).load(np.int64)))
        refuse_if((array + _FLAGS).load(np.int32) & _C_CONTIGUOUS == 0)
        with f.when(rank > 0), f.loop(0, rank * 8, 8) as axis:
            shapes = (array + _SHAPE).load_pointer(), word(port, 2).load_pointer()
            refuse_if((shapes[0] + axis.index).load(np.int64) != (shapes[1] + axis.index).load(np.int64))
        (word(slots, FIRST_CALLER_SLOT) + each.index * 8).store((array + _DATA).load_pointer())

    results = _python(f, "PyList_New", outputs)
    with f.when(_is_null(results)):
        f.leave(results)
    with f.loop(0, outputs) as each:
        array = _python(
            f, "PyObject_CallObject", pointer(_Control.EMPTY), (ports + (3 * inputs + each.index) * 8).load_pointer()
        )
        with f.when(_is_null(array)):
            f.perform("Py_DecRef", results)
            f.leave(array)
        f.call("PyList_SetItem", np.int32, 0, results, each.index, array)
        (word(slots, FIRST_CALLER_SLOT) + (inputs + each.index) * 8).store((array + _DATA).load_pointer())

    with f.when(f.emit(f"atomicrmw xchg {word(control, _Control.BUSY)}, i64 1 acquire", np.int64) != 0):
        f.perform("Py_DecRef", results)
        f.leave(_python(f, "PyObject_Vectorcall", pointer(_Control.ELSEWHERE), arguments, given, "ptr null"))
    thread_state = _python(f, "PyEval_SaveThread")
    steps, threads = (number(_Control.STEPS), number(_Control.END)), pointer(_Control.THREADS).load(np.int64)
    run_steps(target, steps, slots, number(_Control.PARTS), pointer(_Control.POOL), threads)
    f.do(f"store atomic i64 0, {word(control, _Control.BUSY)} release, align 8")
    f.perform("PyEval_RestoreThread", thread_state)
    f.leave(results)

    f.mark(refuse)
    none = pointer(_Control.NONE)
    f.perform("Py_IncRef", none)
    f.leave(none)
    return f.text()


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@cache
def _method(target: Target) -> _MethodDef:
    return _MethodDef(b"run_stretch", load_for_good(_entry_text(target), target), _METH_FASTCALL, None)


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.POINTER(_MethodDef), ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def entry_point(
    target: Target,
    steps: Array,
    kernels: object,
    constants: Array,
    threads: Array,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    arena: Array,
    elsewhere: Callable[..., list[Array] | None],
) -> Callable[..., list[Array] | None]:
    """A function from input arrays to new output arrays, or to None unless the inputs are exactly right and in C order.

    It keeps `kernels`, the owners of the steps' code, alive. While one thread is using the arena, others' calls are
    passed on to `elsewhere`. `threads` holds the number to use, which may change between calls.
    """
    shapes = [np.array(tensor.shape, np.intp) for tensor in inputs]
    recipes = [(tensor.shape, tensor.dtype) for tensor in outputs]
    words = [steps.ctypes.data, steps.ctypes.data + steps.nbytes, steps.shape[1] - Row.BOUNDS - 1]
    words += [constants.ctypes.data, arena.ctypes.data, POOL.address, threads.ctypes.data, len(inputs), len(outputs), 0]
    words += map(id, (np.ndarray, np.empty, None, elsewhere))
    for tensor, shape in zip(inputs, shapes, strict=True):
        words += [id(np.dtype(tensor.dtype.type)), len(shape), shape.ctypes.data]
    control = np.array([*words, *map(id, recipes)], np.int64).view(_ControlBlock)
    control.keeps = (steps, kernels, constants, threads, arena, shapes, recipes, elsewhere)
    function: Callable[..., list[Array] | None] = _new_builtin(_method(target), control, None)
    return function
