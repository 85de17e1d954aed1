"""What both engines share: a bounded store of programs by argument shapes, and the context of one run."""

import gc
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol
from weakref import WeakKeyDictionary

from goldnn.arithmetic import Array, Profile
from goldnn.errors import ModelError, RunError
from goldnn.graph import Graph, Shape
from goldnn.ops import Context
from goldnn.passes import bind, specialize

MAX_SHAPES_PER_GRAPH = 8


Shortcut = Callable[..., list[Array] | None]
"""Runs a program on its arguments with no Python in between, or gives None if it would need to check or copy one."""


class Program(Protocol):
    graph: Graph

    @property
    def shortcut(self) -> Shortcut | None: ...

    @property
    def has_loops(self) -> bool:
        """Whether it has loops in machine code. Its shortcut then takes the run's context after the arguments."""

    def __call__(self, arguments: Sequence[Array], context: Context) -> list[Array]:
        """Run on arrays that fit the specialized graph's arguments. The results belong to the caller."""


Compiler = Callable[[Graph, bool], Program]
"""Takes a specialized graph, and whether it is the first that is made of its model."""


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A compiler makes many objects and little garbage, and would set off searches of the whole heap."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Runner:
    """Compiles a validated graph, and the subgraphs that it calls, for each set of shapes that arrives."""

    def __init__(self, compile_: Compiler, profile: Profile, deadline: float) -> None:
        self.deadline = deadline
        self._compile = compile_
        self._profile = profile
        self._programs: WeakKeyDictionary[Graph, dict[tuple[Shape, ...], Program]] = WeakKeyDictionary()

    def program(self, graph: Graph, shapes: tuple[Shape, ...]) -> Program:
        programs = self._programs.get(graph, {})
        if (program := programs.get(shapes)) is None:
            try:
                with _collector_paused():
                    program = self._compile(specialize(bind(graph, self._profile), shapes), not programs)
            except MemoryError as error:
                raise RunError("there is not enough memory to compile it") from error
            # A new dictionary, so that other threads need no lock.
            self._programs[graph] = dict([*programs.items(), (shapes, program)][-MAX_SHAPES_PER_GRAPH:])
        return program

    def shortcut(self, program: Program) -> Shortcut | None:
        run = program.shortcut
        if run and program.has_loops:
            return lambda *arguments: run(*arguments, Run(self))
        return run

    def run(self, graph: Graph, arguments: Sequence[Array]) -> list[Array]:
        return self.program(graph, tuple(array.shape for array in arguments))(arguments, Run(self))


@dataclass
class Run:
    """The `Context` of one run."""

    runner: Runner
    started: float = field(default_factory=time.monotonic)

    def call(self, graph: Graph, arguments: Sequence[Array]) -> list[Array]:
        if len(arguments) != len(graph.inputs):
            raise ModelError(f"it passes {len(arguments)} values to a subgraph that takes {len(graph.inputs)}")
        for tensor, array in zip(graph.inputs, arguments, strict=True):
            if array.dtype != tensor.dtype or not tensor.admits(array.shape):
                raise ModelError(f"it passes {array.dtype} {list(array.shape)} to a subgraph that takes {tensor}")
        return self.runner.program(graph, tuple(array.shape for array in arguments))(arguments, self)

    def check_deadline(self) -> None:
        if time.monotonic() - self.started > self.runner.deadline:
            raise RunError(
                f"the loop missed its deadline of {self.runner.deadline:g} s", fix="if it does end, raise the deadline"
            )
