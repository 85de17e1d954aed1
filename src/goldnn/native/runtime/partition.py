"""A partition at run time: its image compiled to an executable, and that linked."""

from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Tensor
from goldnn.native.linker import LoadedFunction
from goldnn.native.memory import Image
from goldnn.native.runtime.control import ArrayType
from goldnn.native.runtime.driver import worker_loop
from goldnn.native.runtime.entry import entry_text
from goldnn.native.runtime.executable import Checks, Executable, LinkedExecutable
from goldnn.native.targets import Target
from goldnn.ops import Context

Load = Callable[[str, Target], LoadedFunction]

CYCLES_PER_BARRIER = 2500
"""A thread is worth taking on if it gets at least this much work between two barriers."""
_CYCLES_PER_STEP = 20
_FORK_AND_JOIN_BARRIERS = 2
"""Starting the workers, and waiting for them at the end, each cost as much as a barrier."""


def _planned_threads(image: Image) -> int:
    return len(image.calls[0].bounds) - 1


def _useful_threads(image: Image) -> int:
    shared_cycles = sum(call.cycles for call in image.calls if call.is_shared)
    barriers = sum(call.barrier for call in image.calls) + _FORK_AND_JOIN_BARRIERS
    worthwhile = int(shared_cycles / barriers / CYCLES_PER_BARRIER)
    return max(min(_planned_threads(image), worthwhile), 1)


def _trip_cycles(image: Image, position: int) -> int:
    """Of the steps that a branch repeats: none, if it goes forward."""
    repeated = image.calls[position + image.calls[position].jump : position]
    return int(sum(step.cycles + _CYCLES_PER_STEP for step in repeated))


def _step_table(image: Image) -> Array:
    rows = [
        (_trip_cycles(image, position), call.offset, call.barrier, call.jump, *call.bounds)
        for position, call in enumerate(image.calls)
    ]
    return np.array(rows, np.int64)


def _open_ended_loop(image: Image, position: int) -> str | None:
    loops = (node for node in image.enclosing(position) if node.op == "while" and not node.attributes["is_counted"])
    return next(map(str, loops), None)


class Partition(LinkedExecutable):
    def __init__(self, image: Image, target: Target, graph_name: str, load: Load) -> None:
        self.image = image
        self.inputs = image.inputs
        self.outputs = image.outputs
        self.target = target
        entry = load(entry_text(target), target)
        worker = load(worker_loop(target), target) if _planned_threads(image) > 1 else None
        distinct_kernels = dict.fromkeys(call.kernel for call in image.calls if call.kernel.text)
        self.kernels = {kernel: load(kernel.text, target) for kernel in distinct_kernels}
        calls = [*enumerate(image.calls)]
        executable = Executable(
            inputs=[ArrayType(tensor.dtype, tensor.shape) for tensor in image.inputs],
            outputs=[ArrayType(tensor.dtype, tensor.shape) for tensor in image.outputs],
            steps=_step_table(image),
            kernels=[self.kernels[call.kernel].key if call.kernel.text else None for call in image.calls],
            entry=entry.key,
            worker=worker.key if worker else None,
            useful_threads=_useful_threads(image),
            constants=image.constants,
            arena_bytes=image.arena_bytes,
            checks={
                call.offset: Checks(image.place(position), call.kernel.problems)
                for position, call in calls
                if call.kernel.problems
            },
            loops={call.offset: _open_ended_loop(image, position) for position, call in calls if call.jump < 0},
        )
        functions = {function.key: function for function in (*self.kernels.values(), entry, worker) if function}
        super().__init__(executable, functions, graph_name, image.lenders)

    def operands(self, values: Mapping[Tensor, Array], context: Context | None) -> list[Any]:
        """The inputs, in the exact types and the C order that `run` insists on. Loops need more."""
        arrays = [np.asarray(values[tensor], order="C").view(tensor.dtype.type) for tensor in self.inputs]
        return [*arrays, context] if self.image.has_loops else arrays

    def run_on(self, values: MutableMapping[Tensor, Array], context: Context | None) -> None:
        """Add the outputs to `values`, which holds the inputs."""
        results = self.run(*self.operands(values, context))
        assert results is not None, "the inputs do not have the shapes that were compiled for"
        values.update(zip(self.outputs, results, strict=True))
