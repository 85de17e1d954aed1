"""An image, loaded: one foreign call from the caller's arrays to new ones."""

from collections.abc import Callable, Mapping, MutableMapping
from functools import partial

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Tensor
from goldnn.native.code import load
from goldnn.native.memory import Call, Image, aligned_bytes
from goldnn.native.runtime.entry import entry_point
from goldnn.native.runtime.pool import POOL
from goldnn.native.targets import Target
from goldnn.reference.runner import Shortcut

CYCLES_PER_SHARE = 4000
"""A thread must get this much work to make up for being told of it, and for fetching another core's results."""


def _shares(call: Call, threads: int) -> int:
    return max(min(threads, call.units, int(call.cycles / CYCLES_PER_SHARE)), 1)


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
    """`steps` has a row for each call, in the form that the driver reads."""

    def __init__(self, image: Image, target: Target, threads: int) -> None:
        self.image, self.inputs, self.outputs, self.target = image, image.inputs, image.outputs, target
        self.kernels = {
            kernel: load(kernel.text, target) for kernel in dict.fromkeys(call.kernel for call in image.calls)
        }
        constants = image.constants.ctypes.data
        rows = [
            (self.kernels[call.kernel].address, constants + call.offset, call.units, _shares(call, threads))
            for call in image.calls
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
