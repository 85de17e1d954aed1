"""A plan, loaded: one foreign call from the caller's arrays to new ones."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from goldnn.arithmetic import Array
from goldnn.native.code import library
from goldnn.native.ir import Function
from goldnn.native.kernels import SYMBOL
from goldnn.native.memory import aligned_bytes, lay_out
from goldnn.native.plan import Plan, Step
from goldnn.native.runtime.entry import entry_point
from goldnn.native.runtime.pool import POOL
from goldnn.native.targets import Target, triple_of
from goldnn.reference.runner import Shortcut

CYCLES_PER_SHARE = 4000
"""A thread must get this much work to make up for being told of it, and for fetching another core's results."""


def _shares(step: Step, threads: int) -> int:
    return max(min(threads, step.units, int(step.cycles / CYCLES_PER_SHARE)), 1)


def _never(*_: Array) -> None:
    raise AssertionError("a private arena was in use")


def _in_spare_arena(spares: list[Shortcut], make: Callable[[], Shortcut], *inputs: Array) -> list[Array] | None:
    try:
        run = spares.pop()
    except IndexError:
        run = make()
    try:
        return run(*inputs)
    finally:
        spares.append(run)


def _with_workers(run: Shortcut, workers: int, target: Target, *inputs: Array) -> list[Array] | None:
    POOL.wake(workers, target)
    return run(*inputs)


def _clock(target: Target) -> str:
    """A kernel that stores the time in place of reading arguments."""
    f = Function(SYMBOL, ["ptr", "ptr", "int64", "int64"])
    counter = "readcyclecounter" if triple_of(target).startswith("x86") else "readsteadycounter"
    f.parameters[1].store(f.call(f"llvm.{counter}", np.int64, 0))
    return f.text()


class Stretch:
    """`run` takes the inputs, as a `Shortcut` does. Simultaneous runs each get an arena."""

    def __init__(self, plan: Plan) -> None:
        self.inputs, self.outputs, self.target = [*plan.inputs], [*plan.outputs], plan.target
        self.image = image = lay_out(plan)
        code, constants = library(plan.target), image.constants.ctypes.data
        kernels = {kernel: code.address(kernel.text) for kernel in {step.kernel for step in image.steps}}
        rows = [
            (kernels[step.kernel], constants + offset, step.units, _shares(step, plan.threads))
            for step, offset in zip(image.steps, image.argument_offsets, strict=True)
        ]
        steps, workers = np.array(rows, np.int64), max(shares for *_, shares in rows) - 1
        bind = partial(
            entry_point,
            plan.target,
            constants=image.constants,
            pool=POOL.address if workers else 0,
            inputs=self.inputs,
            outputs=self.outputs,
        )

        def whole(elsewhere: Shortcut = _never) -> Shortcut:
            return bind(steps, arena=aligned_bytes(image.arena_bytes), elsewhere=elsewhere)

        self._steps, self._bind = steps, bind
        self.run = whole(partial(_in_spare_arena, [], whole))
        if workers:
            self.run = partial(_with_workers, self.run, workers, plan.target)

    def time_steps(self, inputs: Sequence[Array], runs: int) -> Array:
        """Each step's median seconds within whole runs, by reading the CPU's counter between steps."""
        ticks, clock = np.zeros(len(self._steps) + 1, np.int64), library(self.target).address(_clock(self.target))
        steps = np.ones((2 * len(ticks) - 1, 4), np.int64)
        steps[1::2], steps[::2, 0], steps[::2, 1] = self._steps, clock, ticks.ctypes.data + 8 * np.arange(len(ticks))
        run = self._bind(steps, arena=aligned_bytes(self.image.arena_bytes), elsewhere=_never)
        readings, moments = [], []
        for _ in range(runs + 1):
            _with_workers(run, int(steps[:, 3].max()) - 1, self.target, *inputs)
            moments.append(time.perf_counter())
            readings.append(ticks.copy())
        tick = (moments[-1] - moments[0]) / max(readings[-1][-1] - readings[0][-1], 1)
        seconds: Array = np.median(np.diff(readings[1:]), axis=0) * tick
        return seconds
