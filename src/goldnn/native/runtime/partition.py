"""A partition at run time: its kernels loaded, and a function from input arrays to new output arrays."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, MutableMapping
from functools import partial
from operator import attrgetter
from time import perf_counter
from typing import Any, NoReturn

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import RunError, located
from goldnn.graph import Tensor
from goldnn.native.code import load
from goldnn.native.memory import Image, aligned_bytes
from goldnn.native.runtime.entry import entry_point
from goldnn.native.runtime.pool import POOL
from goldnn.native.runtime.tuner import ThreadTuner
from goldnn.native.status import read_status
from goldnn.native.targets import Target
from goldnn.ops import Context
from goldnn.reference.runner import Shortcut

CYCLES_PER_BARRIER = 2500
"""A thread is worth taking on if it gets at least this much work between two barriers."""
_CYCLES_PER_STEP = 20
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


def _position(image: Image, arguments: int) -> int:
    """That of the step whose arguments lie at this address. A label has none, and shares the next step's."""
    offset = arguments - image.constants.ctypes.data
    return bisect_right(image.calls, offset, key=attrgetter("offset")) - 1


def _raise_failure(image: Image, graph_name: str, status: bytes) -> NoReturn:
    arguments, problem, numbers = read_status(status)
    position = _position(image, arguments)
    text = image.calls[position].kernel.problems[problem]
    raise RunError(text.format(*numbers)).at(image.place(position)).at(graph_name)


def _poll(image: Image, graph_name: str, context: Context | None, branch: int) -> None:
    """Merely running Python lets Ctrl-C through."""
    around = image.enclosing(_position(image, branch))
    open_ended = [node for node in around if node.op == "while" and not node.attributes["is_counted"]]
    if context and open_ended:
        with located(graph_name), located(open_ended[0]):
            context.check_deadline()


def _trip_cycles(image: Image, position: int) -> int:
    """Of the steps that a branch repeats: none, if it goes forward."""
    repeated = image.calls[position + image.calls[position].jump : position]
    return int(sum(step.cycles + _CYCLES_PER_STEP for step in repeated))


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
        self._poll = partial(_poll, image, graph_name) if image.has_loops else None
        self.inputs = image.inputs
        self.outputs = image.outputs
        self.target = target
        distinct_kernels = dict.fromkeys(call.kernel for call in image.calls if call.kernel.text)
        self.kernels = {kernel: load(kernel.text, target) for kernel in distinct_kernels}
        self.steps = self._step_table()
        self.tuner = ThreadTuner(_useful_threads(image))
        self.run = self.runner(self.steps, self.tuner)

    def _step_table(self) -> Array:
        """A row for each call, with the words that the driver's `StepField` names."""
        constants = self.image.constants.ctypes.data
        rows = []
        for position, call in enumerate(self.image.calls):
            first_word = self.kernels[call.kernel].address if call.kernel.text else _trip_cycles(self.image, position)
            rows.append((first_word, constants + call.offset, call.barrier, call.jump, *call.bounds))
        return np.array(rows, np.int64)

    def runner(self, steps: Array, tuner: ThreadTuner) -> Shortcut:
        """The function from the inputs to the outputs. Each of several simultaneous calls gets an arena."""
        threads = np.ones(1, np.int64)
        # The closure does not hold `self`, which would make a cycle that keeps the code and the arena alive.
        arena_bytes = self.image.arena_bytes
        bind = partial(entry_point, self.target, steps, self.kernels, self.image.constants, threads)
        bind = partial(bind, self.inputs, self.outputs, self._when_failed, self._poll)

        def with_new_arena(when_busy: Shortcut = _never_busy) -> Shortcut:
            return bind(aligned_bytes(arena_bytes), when_busy)

        run = with_new_arena(when_busy=partial(_run_in_spare_arena, [], with_new_arena))
        if tuner.threads == 1:
            return run
        return partial(_run_with_workers, run, tuner, threads, self.target)

    def operands(self, values: Mapping[Tensor, Array], context: Context | None) -> list[Any]:
        """The inputs, in C order and with NumPy's own object for their type, as `run` insists. Loops need more."""
        arrays = [np.asarray(values[tensor], order="C").view(tensor.dtype.type) for tensor in self.inputs]
        return [*arrays, context] if self.image.has_loops else arrays

    def run_on(self, values: MutableMapping[Tensor, Array], context: Context | None) -> None:
        """Add the outputs to `values`, which holds the inputs."""
        results = self.run(*self.operands(values, context))
        assert results is not None, "the inputs do not have the shapes that were compiled for"
        values.update(zip(self.outputs, results, strict=True))
