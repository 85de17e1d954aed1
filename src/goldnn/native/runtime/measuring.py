"""Profiling from inside generated code: the time of each step, and a core's peak rate of multiply-adds."""

import ctypes
import math
import time
import timeit
from collections.abc import Sequence
from functools import cache
from itertools import product

import numpy as np

from goldnn.arithmetic import Array
from goldnn.native.code import load
from goldnn.native.ir import Function
from goldnn.native.kernels import SYMBOL
from goldnn.native.layout import CACHE_LINE
from goldnn.native.memory import aligned_bytes
from goldnn.native.runtime.driver import StepField
from goldnn.native.runtime.partition import Partition
from goldnn.native.runtime.tuner import ThreadTuner
from goldnn.native.targets import Dot, Target, triple_of

_PEAK_ITERATIONS = 20_000
_PEAK_REPEATS = 30
_LARGE_TILE = (6, 4)
_SMALL_TILE = (5, 2)
"""Rows and columns of independent sums: enough to hide the instruction's latency, and few enough for the registers."""


def _clock(target: Target) -> str:
    """A kernel that stores the CPU's counter where its arguments would be."""
    f = Function(SYMBOL, ["ptr", "ptr", "int64", "int64"])
    counter = "readcyclecounter" if triple_of(target).startswith("x86") else "readsteadycounter"
    _, arguments, _, _ = f.parameters
    arguments.store(f.call(f"llvm.{counter}", np.int64, 0))
    return f.text()


def _between_clocks(steps: Array, clock_address: int, ticks: Array) -> Array:
    """A table with a call of the clock before and after each step. Those calls write to `ticks`, in order."""
    table = np.empty((len(steps) + len(ticks), steps.shape[1]), np.int64)
    table[1::2] = steps
    clocks = table[::2]
    clocks[:, StepField.KERNEL] = clock_address
    clocks[:, StepField.ARGUMENTS] = ticks.ctypes.data + ticks.itemsize * np.arange(len(ticks))
    clocks[:, StepField.BARRIER] = 0
    clocks[:, StepField.BOUNDS] = 0
    clocks[:, StepField.BOUNDS + 1 :] = 1  # one unit, which is the first thread's
    return table


def time_steps(partition: Partition, inputs: Sequence[Array], runs: int) -> Array:
    """Each step's median seconds within whole runs, so that the caches are as they really are."""
    ticks = np.zeros(len(partition.steps) + 1, np.int64)
    clock = load(_clock(partition.target), partition.target)
    steps = _between_clocks(partition.steps, clock.address, ticks)
    run = partition.runner(steps, ThreadTuner(partition.tuner.threads, steady=True))
    readings = []
    end_times = []
    for _ in range(runs + 1):  # the first run only warms up
        run(*inputs)
        end_times.append(time.perf_counter())
        readings.append(ticks.copy())
    elapsed_ticks = readings[-1][-1] - readings[0][-1]
    seconds_per_tick = (end_times[-1] - end_times[0]) / max(elapsed_ticks, 1)
    seconds: Array = np.median(np.diff(readings[1:]), axis=0) * seconds_per_tick
    return seconds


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
