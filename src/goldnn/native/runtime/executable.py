"""A partition as plain data, and running that. Nothing here needs a graph or the compiler."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import numpy as np

from goldnn.arithmetic import Array
from goldnn.buffers import aligned, aligned_bytes
from goldnn.errors import RunError, located
from goldnn.native.linker import LINKER, LoadedFunction
from goldnn.native.runtime.control import ArrayType, StepField, entry_point
from goldnn.native.runtime.pool import POOL
from goldnn.native.runtime.tuner import ThreadTuner

if TYPE_CHECKING:
    from goldnn.ops import Context

Entry = Callable[..., list[Array] | None]
"""From input arrays to new output arrays, or to None unless the inputs are exactly right and in C order."""


class Checks(NamedTuple):
    """What an error says when one of a step's checks fails."""

    place: str
    problems: Sequence[str]


class Executable(NamedTuple):
    """Functions go by their keys in the linker, and steps by the offsets of their arguments in the constants."""

    inputs: Sequence[ArrayType]
    outputs: Sequence[ArrayType]
    steps: Array
    """A row of `StepField` for each, with that offset and no kernel in place of the addresses."""
    kernels: Sequence[str | None]
    """Each step's. A label or a branch has none."""
    entry: str
    worker: str | None
    """None if it was planned for one thread."""
    useful_threads: int
    constants: Array
    arena_bytes: int
    checks: Mapping[int, Checks]
    loops: Mapping[int, str | None]
    """For each branch that goes back, the outermost loop around it that has to meet the deadline, if any."""

    @property
    def functions(self) -> list[str]:
        return [*dict.fromkeys(filter(None, [*self.kernels, self.entry, self.worker]))]


def _raise_failure(checks: Mapping[int, Checks], constants: int, graph_name: str, status: bytes) -> NoReturn:
    from goldnn.native.status import read_status  # it imports the IR builder

    arguments, problem, numbers = read_status(status)
    place, problems = checks[arguments - constants]
    raise RunError(problems[problem].format(*numbers)).at(place).at(graph_name)


def _poll(
    loops: Mapping[int, str | None], constants: int, graph_name: str, context: "Context | None", branch: int
) -> None:
    """Merely running Python lets Ctrl-C through."""
    loop = loops.get(branch - constants)
    if context and loop:
        with located(graph_name), located(loop):
            context.check_deadline()


def _never_busy(*_: Array) -> None:
    raise AssertionError("a private arena was in use")


def _run_in_spare_arena(spares: list[Entry], make: Callable[[], Entry], *inputs: Array) -> list[Array] | None:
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
    run: Entry, tuner: ThreadTuner, threads: Array, worker_loop: int, *inputs: Array
) -> list[Array] | None:
    threads[0] = tuner.threads
    if POOL.wake(tuner.threads - 1, worker_loop):
        tuner.settle()
    start = perf_counter()
    results = run(*inputs)
    if results:
        tuner.record(perf_counter() - start)
    return results


class LinkedExecutable:
    """An executable with its addresses in this process. `run` is its entry."""

    def __init__(
        self,
        executable: Executable,
        functions: Mapping[str, LoadedFunction],
        graph_name: str,
        lenders: Sequence[Array] = (),
    ) -> None:
        """`lenders` are the other blocks of constants that its steps read."""
        self.executable = executable._replace(constants=aligned(executable.constants))
        self._kept_alive = [*functions.values(), *lenders]
        self._entry = LINKER.permanent_address(functions[executable.entry])
        self._worker_loop = LINKER.permanent_address(functions[executable.worker]) if executable.worker else None
        constants = self.executable.constants.ctypes.data
        self._when_failed = partial(_raise_failure, executable.checks, constants, graph_name)
        self._poll = partial(_poll, executable.loops, constants, graph_name) if executable.loops else None

        self.steps = executable.steps.copy()
        self.steps[:, StepField.ARGUMENTS] += constants
        self.steps[:, StepField.KERNEL] += [functions[key].address if key else 0 for key in executable.kernels]
        self.tuner = ThreadTuner(executable.useful_threads)
        self.run = self.runner(self.steps, self.tuner)

    def runner(self, steps: Array, tuner: ThreadTuner) -> Entry:
        """The function from the inputs to the outputs. Each of several simultaneous calls gets an arena."""
        threads = np.ones(1, np.int64)
        # The closure does not hold `self`, which would make a cycle that keeps the code and the arena alive.
        executable = self.executable
        bind = partial(entry_point, self._entry, steps, self._kept_alive, executable.constants, threads)
        bind = partial(bind, executable.inputs, executable.outputs, self._when_failed, self._poll)

        def with_new_arena(when_busy: Entry = _never_busy) -> Entry:
            return bind(aligned_bytes(executable.arena_bytes), when_busy)

        run = with_new_arena(when_busy=partial(_run_in_spare_arena, [], with_new_arena))
        if tuner.threads == 1 or self._worker_loop is None:
            return run
        return partial(_run_with_workers, run, tuner, threads, self._worker_loop)


def link(executable: Executable, graph_name: str) -> LinkedExecutable | None:
    """None if the code of one of its functions is lost."""
    functions = {key: function for key in executable.functions if (function := LINKER.find(key))}
    is_whole = len(functions) == len(executable.functions)
    return LinkedExecutable(executable, functions, graph_name) if is_whole else None
