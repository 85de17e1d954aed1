"""An image, loaded: one foreign call from the caller's arrays to new ones."""

from collections.abc import Callable, Mapping, MutableMapping
from functools import partial
from time import perf_counter

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Tensor
from goldnn.native.code import load
from goldnn.native.memory import Image, aligned_bytes
from goldnn.native.runtime.entry import entry_point
from goldnn.native.runtime.pool import POOL
from goldnn.native.runtime.tuner import ThreadTuner
from goldnn.native.targets import Target
from goldnn.reference.runner import Shortcut

CYCLES_PER_MEETING = 2500
"""A thread is worth taking on if it gets at least this much work between two meetings."""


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


def _with_workers(
    run: Shortcut, pace: ThreadTuner, threads: Array, target: Target, *inputs: Array
) -> list[Array] | None:
    threads[0] = pace.threads
    if POOL.wake(pace.threads - 1, target):
        pace.settle()
    start = perf_counter()
    results = run(*inputs)
    if results:
        pace.record(perf_counter() - start)
    return results


class Partition:
    """`steps` has a row for each call, in the form that the driver reads."""

    def __init__(self, image: Image, target: Target) -> None:
        self.image, self.inputs, self.outputs, self.target = image, image.inputs, image.outputs, target
        self.kernels = {
            kernel: load(kernel.text, target) for kernel in dict.fromkeys(call.kernel for call in image.calls)
        }
        constants, meetings = image.constants.ctypes.data, sum(call.meets for call in image.calls)
        rows = [
            (self.kernels[call.kernel].address, constants + call.offset, call.meets, *call.bounds)
            for call in image.calls
        ]
        self.steps = np.array(rows, np.int64)
        shared = sum(call.cycles for call in image.calls if call.is_shared)
        self.pace = ThreadTuner(
            max(min(len(image.calls[0].bounds) - 1, int(shared / (meetings + 2) / CYCLES_PER_MEETING)), 1)
        )
        self.run = self.runner(self.steps, self.pace)

    def runner(self, steps: Array, pace: ThreadTuner) -> Shortcut:
        """The function from the inputs to the outputs. Each of several simultaneous calls gets an arena."""
        threads, arena_bytes = np.ones(1, np.int64), self.image.arena_bytes
        bind = partial(
            entry_point, self.target, steps, self.kernels, self.image.constants, threads, self.inputs, self.outputs
        )

        def make(elsewhere: Shortcut = _never) -> Shortcut:
            return bind(aligned_bytes(arena_bytes), elsewhere)

        run = make(partial(_in_spare_arena, [], make))
        return partial(_with_workers, run, pace, threads, self.target) if pace.threads > 1 else run

    def operands(self, values: Mapping[Tensor, Array]) -> list[Array]:
        """The inputs, in C order and with NumPy's own object for their type, as `run` insists."""
        return [np.asarray(values[tensor], order="C").view(tensor.dtype.type) for tensor in self.inputs]

    def run_on(self, values: MutableMapping[Tensor, Array]) -> None:
        """Add the outputs to `values`, which holds the inputs."""
        results = self.run(*self.operands(values))
        assert results is not None, "the inputs do not have the shapes that were compiled for"
        values.update(zip(self.outputs, results, strict=True))
