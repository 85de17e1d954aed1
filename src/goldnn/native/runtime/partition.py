"""A partition at run time: its kernels loaded, and a function from input arrays to new output arrays."""

from collections.abc import Callable, Mapping, MutableMapping
from functools import partial
from time import perf_counter
from typing import NoReturn

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import RunError
from goldnn.graph import Tensor
from goldnn.native.code import load
from goldnn.native.memory import Image, aligned_bytes
from goldnn.native.runtime.entry import entry_point
from goldnn.native.runtime.pool import POOL
from goldnn.native.runtime.tuner import ThreadTuner
from goldnn.native.status import read_status
from goldnn.native.targets import Target
from goldnn.reference.runner import Shortcut

CYCLES_PER_BARRIER = 2500
"""A thread is worth taking on if it gets at least this much work between two barriers."""
_FORK_AND_JOIN_BARRIERS = 2
"""Starting the workers, and waiting for them at the end, each cost as much as a barrier."""


def _useful_threads(image: Image) -> int:
    planned = len(image.calls[0].bounds) - 1
    shared_cycles = sum(call.cycles for call in image.calls if call.is_shared)
    barriers = sum(call.barrier for call in image.calls) + _FORK_AND_JOIN_BARRIERS
    worthwhile = int(shared_cycles / barriers / CYCLES_PER_BARRIER)
    return max(min(planned, worthwhile), 1)


def _never_busy(*_: Array) -> None:
    raise AssertionError("a private arena was in use")


def _raise_failure(image: Image, graph_name: str, status: bytes) -> NoReturn:
    arguments, problem, numbers = read_status(status)
    offset = arguments - image.constants.ctypes.data
    step = next(step for step in image.calls if step.offset == offset)
    raise RunError(step.kernel.problems[problem].format(*numbers)).at(step.node).at(graph_name)


def _run_in_spare_arena(spares: list[Shortcut], make: Callable[[], Shortcut], *inputs: Array) -> list[Array] | None:
    """`spares` are entry points with arenas of their own, which no thread is using."""
    try:
        run = spares.pop()
    except IndexError:
        run = make()
    try:
        return run(*inputs)
    finally:
        spares.append(run)


def _run_with_workers(
    run: Shortcut, tuner: ThreadTuner, threads: Array, target: Target, *inputs: Array
) -> list[Array] | None:
    threads[0] = tuner.threads
    if POOL.wake(tuner.threads - 1, target):
        tuner.settle()
    start = perf_counter()
    results = run(*inputs)
    if results:
        tuner.record(perf_counter() - start)
    return results


class Partition:
    def __init__(self, image: Image, target: Target, graph_name: str) -> None:
        self.image = image
        self._when_failed = partial(_raise_failure, image, graph_name)
        self.inputs = image.inputs
        self.outputs = image.outputs
        self.target = target
        distinct_kernels = dict.fromkeys(call.kernel for call in image.calls)
        self.kernels = {kernel: load(kernel.text, target) for kernel in distinct_kernels}
        self.steps = self._step_table()
        self.tuner = ThreadTuner(_useful_threads(image))
        self.run = self.runner(self.steps, self.tuner)

    def _step_table(self) -> Array:
        """A row for each call, with the words that the driver's `StepField` names."""
        constants = self.image.constants.ctypes.data
        rows = [
            (self.kernels[call.kernel].address, constants + call.offset, call.barrier, *call.bounds)
            for call in self.image.calls
        ]
        return np.array(rows, np.int64)

    def runner(self, steps: Array, tuner: ThreadTuner) -> Shortcut:
        """The function from the inputs to the outputs. Each of several simultaneous calls gets an arena."""
        threads = np.ones(1, np.int64)
        # The closure does not hold `self`, which would make a cycle that keeps the code and the arena alive.
        arena_bytes = self.image.arena_bytes
        bind = partial(entry_point, self.target, steps, self.kernels, self.image.constants, threads)
        bind = partial(bind, self.inputs, self.outputs, self._when_failed)

        def with_new_arena(when_busy: Shortcut = _never_busy) -> Shortcut:
            return bind(aligned_bytes(arena_bytes), when_busy)

        run = with_new_arena(when_busy=partial(_run_in_spare_arena, [], with_new_arena))
        if tuner.threads == 1:
            return run
        return partial(_run_with_workers, run, tuner, threads, self.target)

    def operands(self, values: Mapping[Tensor, Array]) -> list[Array]:
        """The inputs, in C order and with NumPy's own object for their type, as `run` insists."""
        return [np.asarray(values[tensor], order="C").view(tensor.dtype.type) for tensor in self.inputs]

    def run_on(self, values: MutableMapping[Tensor, Array]) -> None:
        """Add the outputs to `values`, which holds the inputs."""
        results = self.run(*self.operands(values))
        assert results is not None, "the inputs do not have the shapes that were compiled for"
        values.update(zip(self.outputs, results, strict=True))
