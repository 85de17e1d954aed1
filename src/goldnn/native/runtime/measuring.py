"""Timing from inside generated code: each step of a stretch, and the most that a core can multiply."""

import ctypes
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
from goldnn.native.memory import aligned_bytes
from goldnn.native.runtime.driver import Row
from goldnn.native.runtime.partition import Partition
from goldnn.native.runtime.tuner import ThreadTuner
from goldnn.native.targets import Dot, Target, triple_of

_TURNS = 20_000


def _clock(target: Target) -> str:
    """A kernel that stores the CPU's counter where its arguments would be."""
    f = Function(SYMBOL, ["ptr", "ptr", "int64", "int64"])
    counter = "readcyclecounter" if triple_of(target).startswith("x86") else "readsteadycounter"
    f.parameters[1].store(f.call(f"llvm.{counter}", np.int64, 0))
    return f.text()


def time_steps(stretch: Partition, inputs: Sequence[Array], runs: int) -> Array:
    """Each step's median seconds within whole runs, so that the caches are as they really are."""
    ticks, clock = np.zeros(len(stretch.steps) + 1, np.int64), load(_clock(stretch.target), stretch.target)
    steps = np.ones((2 * len(ticks) - 1, stretch.steps.shape[1]), np.int64)
    steps[1::2], readers = stretch.steps, steps[::2]
    readers[:, Row.KERNEL], readers[:, Row.ARGUMENTS] = clock.address, ticks.ctypes.data + 8 * np.arange(len(ticks))
    readers[:, [Row.MEETS, Row.BOUNDS]] = 0
    run, readings, moments = stretch.runner(steps, ThreadTuner(stretch.pace.threads, steady=True)), [], []
    for _ in range(runs + 1):
        run(*inputs)
        moments.append(time.perf_counter())
        readings.append(ticks.copy())
    tick = (moments[-1] - moments[0]) / max(readings[-1][-1] - readings[0][-1], 1)
    seconds: Array = np.median(np.diff(readings[1:]), axis=0) * tick
    return seconds


@cache
def peak_rate(target: Target, dot: Dot) -> float:
    """Multiply-adds a second on one core, with the sums and weights in registers."""
    f, lanes, (rows, columns) = Function(SYMBOL, ["ptr"]), target.lanes, (5, 2) if target.registers < 24 else (6, 4)
    (memory,), chains = f.parameters, rows * columns
    ws = [(memory + 64 * n).load(dot.weights, lanes * dot.depth) for n in range(columns)]
    with f.loop(0, _TURNS, carried=[(memory + 64 * n).load(dot.sums, lanes) for n in range(chains)]) as turn:
        # Each turn's address is new to the compiler, or it would multiply once, before the loop.
        xs = [(memory + (turn.index & 1) * 64 + 64 * n).load(dot.inputs, lanes * dot.depth) for n in range(rows)]
        turn.carried = [target.dot(sums, x, w) for sums, (x, w) in zip(turn.carried, product(xs, ws), strict=True)]
    for n, sums in enumerate(turn.carried):
        (memory + 64 * n).store(sums)
    code = load(f.text(), target)
    loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address)
    zeros = aligned_bytes(64 * chains)
    return (
        _TURNS * chains * lanes * dot.depth / min(timeit.repeat(lambda: loop(zeros.ctypes.data), number=1, repeat=30))
    )
