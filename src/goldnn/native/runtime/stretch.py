"""A plan, loaded: one foreign call from the caller's arrays to new ones."""

from collections.abc import Callable, Mapping, MutableMapping
from functools import partial

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Tensor
from goldnn.native.code import load
from goldnn.native.memory import aligned_bytes, lay_out
from goldnn.native.plan import Plan, Step
from goldnn.native.runtime.entry import entry_point
from goldnn.native.runtime.pool import POOL
from goldnn.native.targets import Target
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


class Stretch:
    def __init__(self, plan: Plan) -> None:
        self.inputs, self.outputs, self.target = [*plan.inputs], [*plan.outputs], plan.target
        self.image = image = lay_out(plan)
        self.kernels = {
            kernel: load(kernel.text, plan.target) for kernel in dict.fromkeys(s.kernel for s in image.steps)
        }
        constants = image.constants.ctypes.data
        rows = [
            (self.kernels[step.kernel].address, constants + offset, step.units, _shares(step, plan.threads))
            for step, offset in zip(image.steps, image.argument_offsets, strict=True)
        ]
        self.steps = np.array(rows, np.int64)
        self.run = self.runner(self.steps)

    def runner(self, steps: Array) -> Shortcut:
        """The function from the inputs to the outputs. Each of several simultaneous calls gets an arena."""
        workers, arena_bytes = int(steps[:, 3].max()) - 1, self.image.arena_bytes
        pool = POOL.address if workers else 0
        bind = partial(
            entry_point, self.target, steps, self.kernels, self.image.constants, pool, self.inputs, self.outputs
        )

        def make(elsewhere: Shortcut = _never) -> Shortcut:
            return bind(aligned_bytes(arena_bytes), elsewhere)

        run = make(partial(_in_spare_arena, [], make))
        return partial(_with_workers, run, workers, self.target) if workers else run

    def operands(self, values: Mapping[Tensor, Array]) -> list[Array]:
        """The inputs, in C order and with NumPy's own object for their type, as `run` insists."""
        return [np.asarray(values[tensor], order="C").view(tensor.dtype.type) for tensor in self.inputs]

    def run_on(self, values: MutableMapping[Tensor, Array]) -> None:
        """Add the outputs to `values`, which holds the inputs."""
        results = self.run(*self.operands(values))
        assert results is not None, "the inputs do not have the shapes that were compiled for"
        values.update(zip(self.outputs, results, strict=True))
