"""Timing whole runs in turns, and a session kernel by kernel."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from goldnn.arithmetic import Array
from goldnn.graph import Node, Origin, Tensor
from goldnn.native.runtime.measuring import peak_rate, time_steps
from goldnn.native.runtime.partition import Partition
from goldnn.native.runtime.program import NativeProgram
from goldnn.reference import run_node
from goldnn.reference.runner import Run
from goldnn.session import Session

ROUNDS = 10
PAUSE_SECONDS = 0.1
"""Long enough for any runtime's idle workers to stop spinning."""
_MAX_RUNS_BY_DEFINITION = 5


def _times_of_calls(run: Callable[[], object], seconds: float) -> list[float]:
    """Call `run` for so long, and at least once, after one call that warms up."""
    clock = time.perf_counter
    times = []
    run()
    end = clock() + seconds
    while True:
        before = clock()
        run()
        after = clock()
        times.append(after - before)
        if after >= end:
            return times


def medians(contenders: Mapping[str, Callable[[], object]], seconds: float = 1.0, threads: int = 1) -> dict[str, float]:
    """Each contender's median seconds for a call. They take turns in blocks, so that all get the same noise."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    pause = PAUSE_SECONDS if threads > 1 and len(contenders) > 1 else 0
    for _ in range(ROUNDS):
        for name, run in contenders.items():
            time.sleep(pause)
            times[name] += _times_of_calls(run, seconds / ROUNDS)
    return {name: statistics.median(each) for name, each in times.items()}


@dataclass(frozen=True)
class Timing:
    operator: Origin | None
    """None for a copy of results to the caller. Fused operators go by their last."""
    kernel: str
    seconds: float
    multiply_adds: int = 0
    peak: float | None = None
    """The multiply-adds a second that the threads in use reach with this kernel's instruction, in registers alone."""


def _time_definition(session: Session, node: Node, values: dict[Tensor, Array], runs: int) -> Timing:
    seconds = []
    for _ in range(min(runs, _MAX_RUNS_BY_DEFINITION)):
        start = time.perf_counter()
        run_node(node, values, Run(session.runner))
        seconds.append(time.perf_counter() - start)
    return Timing(node.origin, f"{node.op}, by definition", statistics.median(seconds))


def _time_kernels(partition: Partition, values: dict[Tensor, Array], runs: int) -> Iterator[Timing]:
    partition.run_on(values, None)  # later parts need its outputs
    step_seconds, step_calls = time_steps(partition, partition.operands(values, None), runs)
    for step, seconds, calls in zip(partition.image.calls, step_seconds.tolist(), step_calls.tolist(), strict=True):
        if not step.kernel.text:
            continue  # a label or a branch
        operator = step.node.origin if step.node else None
        threads = partition.tuner.threads if step.is_shared else 1
        peak = peak_rate(partition.target, step.kernel.dot) * threads if step.kernel.dot else None
        yield Timing(operator, step.kernel.name, seconds, step.multiply_adds * calls, peak)


def profile(session: Session, inputs: Sequence[Array], runs: int = 30) -> Iterator[Timing]:
    """The median time of each kernel, or of each node that runs by its definition, in the order in which they run."""
    arguments = [*inputs, *session.state.values()]
    program = session.runner.program(session.graph, tuple(array.shape for array in arguments))
    values = dict(zip(program.graph.arguments, arguments, strict=True))
    parts = program.parts if isinstance(program, NativeProgram) else program.graph.nodes
    for part in parts:
        if isinstance(part, Node):
            yield _time_definition(session, part, values, runs)
        else:
            yield from _time_kernels(part, values, runs)
