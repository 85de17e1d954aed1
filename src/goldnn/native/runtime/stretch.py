"""A plan, loaded: one foreign call from the caller's arrays to new ones."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.native.code import library
from goldnn.native.memory import aligned_bytes, lay_out
from goldnn.native.plan import Plan, Step
from goldnn.native.runtime.driver import Control, entry_point
from goldnn.native.runtime.pool import POOL
from goldnn.native.targets import Target

CYCLES_PER_SHARE = 4000
"""A thread must get this much work to make up for being told of it, and for fetching another core's results."""

_METH_FASTCALL = 0x80


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("function", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@cache
def _method(target: Target) -> _MethodDef:
    return _MethodDef(b"run_stretch", library(target).address(entry_point(target)), _METH_FASTCALL, None)


# A built-in function is called several times faster than one of ctypes, which tiny models notice.
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.POINTER(_MethodDef), ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def _shares(step: Step, threads: int) -> int:
    return max(min(threads, step.units, int(step.cycles / CYCLES_PER_SHARE)), 1)


class Stretch:
    def __init__(self, plan: Plan) -> None:
        self.inputs, self.outputs, self.target = [*plan.inputs], [*plan.outputs], plan.target
        self.image = lay_out(plan)
        self._results = [(tensor.shape, tensor.dtype) for tensor in self.outputs]
        code, constants = library(plan.target), self.image.constants.ctypes.data
        kernels = {kernel: code.address(kernel.text) for kernel in {step.kernel for step in self.image.steps}}
        rows = [
            (kernels[step.kernel], constants + offset, step.units, _shares(step, plan.threads))
            for step, offset in zip(self.image.steps, self.image.argument_offsets, strict=True)
        ]
        self._steps = np.array(rows, np.int64)
        self._workers = int(self._steps[:, -1].max()) - 1
        self._idle_calls: list[Callable[..., bool]] = []

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        """The inputs must be C-contiguous, and have their tensors' types and shapes."""
        outputs = [np.empty(shape, dtype) for shape, dtype in self._results]
        try:
            call = self._idle_calls.pop()
        except IndexError:  # each of several simultaneous runs needs an arena
            call = self.bind(range(len(self._steps)), aligned_bytes(self.image.arena_bytes))
        if self._workers:
            POOL.wake(self._workers, self.target)
        call(*inputs, *outputs)
        self._idle_calls.append(call)
        return outputs

    def bind(self, steps: range, arena: Array) -> Callable[..., bool]:
        """The function that runs these steps in this arena, given the inputs and the outputs."""
        control = np.zeros(len(Control), np.int64).view(_Control)
        control.keeps = (self._steps, self.image.constants, arena)
        control[Control.STEPS], control[Control.STEP_COUNT] = self._steps[steps.start :].ctypes.data, len(steps)
        control[Control.CONSTANTS], control[Control.ARENA] = self.image.constants.ctypes.data, arena.ctypes.data
        control[Control.POOL] = POOL.address if self._workers else 0
        call: Callable[..., bool] = _new_builtin(_method(self.target), control, None)
        return call


class _Control(np.ndarray[Any, Any]):
    keeps: tuple[Array, ...]
    """The memory that its words point to."""
