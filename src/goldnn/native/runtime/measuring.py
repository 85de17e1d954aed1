"""Profiling from inside generated code: the time of each step, and a core's peak rate of multiply-adds."""

import ctypes
import math
import time
import timeit
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from itertools import product

import numpy as np

from goldnn.arithmetic import Array
from goldnn.buffers import aligned_bytes
from goldnn.native.code import load
from goldnn.native.ir import Function
from goldnn.native.kernels import SYMBOL
from goldnn.native.layout import CACHE_LINE
from goldnn.native.runtime.control import StepField
from goldnn.native.runtime.driver import word
from goldnn.native.runtime.partition import Partition
from goldnn.native.runtime.tuner import ThreadTuner
from goldnn.native.targets import Dot, Target, triple_of

_PEAK_ITERATIONS = 20_000
_PEAK_REPEATS = 30
_LARGE_TILE = (6, 4)
_SMALL_TILE = (5, 2)
"""Rows and columns of independent sums: enough to hide the instruction's latency, and few enough for the registers."""


class _ClockField(IntEnum):
    """The words of a clock's arguments."""

    TICKS = 0
    CALLS = 1
    LATEST = 2
    """The address of the latest reading of any clock."""


def _clock(target: Target) -> str:
    """A kernel that adds up the CPU's ticks since the latest clock, and counts its own calls."""
    f = Function(SYMBOL, ["ptr", "ptr", "int64", "int64"])
    counter = "readcyclecounter" if triple_of(target).startswith("x86") else "readsteadycounter"
    _, arguments, _, _ = f.parameters
    ticks, calls, latest = (word(arguments, field) for field in _ClockField)
    latest = latest.load_pointer()
    now = f.call(f"llvm.{counter}", np.int64, 0)
    ticks.store(ticks.load(np.int64) + now - latest.load(np.int64))
    calls.store(calls.load(np.int64) + 1)
    latest.store(now)
    return f.text()


def _between_clocks(steps: Array, clock_address: int, records: Array) -> Array:
    """A table with a call of the clock before and after each step. Those calls write to `records`, in order."""
    table = np.empty((len(steps) + len(records), steps.shape[1]), np.int64)
    table[1::2] = steps
    table[1::2, StepField.JUMP] *= 2
    clocks = table[::2]
    clocks[:, : StepField.BOUNDS + 1] = 0
    clocks[:, StepField.KERNEL] = clock_address
    clocks[:, StepField.ARGUMENTS] = records.ctypes.data + records.strides[0] * np.arange(len(records))
    clocks[:, StepField.BOUNDS + 1 :] = 1  # one unit, which is the first thread's
    return table


def time_steps(partition: Partition, inputs: Sequence[Array], runs: int) -> tuple[Array, Array]:
    """Each step's median seconds within whole runs, so that the caches are as they really are, and its calls in one."""
    latest = np.zeros(1, np.int64)
    records = np.full((len(partition.steps) + 1, len(_ClockField)), latest.ctypes.data, np.int64)
    clock = load(_clock(partition.target), partition.target)
    steps = _between_clocks(partition.steps, clock.address, records)
    run = partition.runner(steps, ThreadTuner(partition.tuner.threads, steady=True))
    readings = []
    end_times = []
    end_ticks = []
    for _ in range(runs + 1):  # the first run only warms up
        records[:, : _ClockField.LATEST] = 0
        run(*inputs)
        end_times.append(time.perf_counter())
        end_ticks.append(latest.item())
        readings.append(records[1:, _ClockField.TICKS].copy())
    seconds_per_tick = (end_times[-1] - end_times[0]) / max(end_ticks[-1] - end_ticks[0], 1)
    return np.median(readings[1:], axis=0) * seconds_per_tick, records[1:, _ClockField.CALLS]


def _peak_loop(target: Target, dot: Dot, rows: int, columns: int) -> str:
    """void loop(memory) does nothing but multiply-adds, on a tile of sums."""
    f = Function(SYMBOL, ["ptr"])
    (memory,) = f.parameters
    factors = target.lanes * dot.depth
    weights = [(memory + CACHE_LINE * n).load(dot.weights, factors) for n in range(columns)]
    tile = [(memory + CACHE_LINE * n).load(dot.sums, target.lanes) for n in range(rows * columns)]
    with f.loop(0, _PEAK_ITERATIONS, carried=tile) as loop:
        # Each iteration's address is new to the compiler, or it would multiply once, before the loop.
        inputs = [
            (memory + (loop.index & 1) * CACHE_LINE + CACHE_LINE * n).load(dot.inputs, factors) for n in range(rows)
        ]
        pairs = product(inputs, weights)
        loop.carried = [target.dot(sums, x, w) for sums, (x, w) in zip(loop.carried, pairs, strict=True)]
    for n, sums in enumerate(loop.carried):
        (memory + CACHE_LINE * n).store(sums)
    return f.text()


@cache
def peak_rate(target: Target, dot: Dot) -> float:
    """Multiply-adds a second on one core, with the sums and weights in registers."""
    has_room = target.registers >= math.prod(_LARGE_TILE)
    rows, columns = _LARGE_TILE if has_room else _SMALL_TILE
    code = load(_peak_loop(target, dot, rows, columns), target)
    loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address)
    zeros = aligned_bytes(CACHE_LINE * rows * columns)
    seconds = min(timeit.repeat(lambda: loop(zeros.ctypes.data), number=1, repeat=_PEAK_REPEATS))
    multiply_adds = _PEAK_ITERATIONS * rows * columns * target.lanes * dot.depth
    return multiply_adds / seconds
