"""The lowered form of a partition: a list of kernel calls, and the buffers that they work on.

A kernel's work is a number of independent *units*, such as tiles. A *step* is one call of a kernel, with *bounds* that
give each thread a range of its units. With 10 units and three threads:

    [0, 4, 7, 10]      a shared step: thread 0 does units 0-3, thread 1 does 4-6, thread 2 does 7-9
    [0, 10, 10, 10]    a step too small to share: thread 0 does them all

Loops and branches are *control steps* in the same list: labels, and branches to them (`regions.py`).

Buffers have no addresses yet. `memory.py` gives them those once the plan is complete.
"""

import mmap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic import Array
from goldnn.graph import Node, Tensor
from goldnn.native.kernels import Kernel
from goldnn.native.layout import CACHE_LINE, Layout
from goldnn.native.targets import Target
from goldnn.passes.matching import decline_unless
from goldnn.sizes import ceil_div, round_up
from goldnn.strided import View

MAX_BUFFER_BYTES = 2**31 - 2**20
"""Tables hold 32-bit offsets."""
MIN_PIXELS_PER_THREAD = 32
"""With fewer, threads divide a tensor by channels."""
MIN_SHARED_CYCLES = 4000
MIN_SHARED_BYTES = 8192
"""A step is shared if it takes this long, or if its result is too large to be moved between cores cheaply."""
_MIN_MAPPED_BYTES = 2**18
_SCRATCH_GAP_BYTES = 2**18
"""Between two threads' scratch memory. A core prefetches far past its own, and would take the other's cache lines."""
_SCRATCH_STEP_BYTES = 2**20

Home = Literal["arena", "constants", "caller"]

# The kernels of control steps, which have no code. The driver carries them out.
LABEL = Kernel("label", "", (), None)
BRANCH = Kernel("branch", "", ("condition",), None)
"""If the byte at `condition` is not 0, the threads that have a unit go on at the step's target."""


@dataclass(eq=False)
class Buffer:
    size: int
    home: Home = "arena"
    data: Array | None = None
    pinned: bool = False
    """It must lie in the arena: some kernel reads past its ends, or it holds other buffers."""
    within: "Address | None" = None
    """Set when it is a part of another buffer."""
    is_variable: bool = False
    """Its content depends on the path that a run takes, so the steps that write it must stay where they are."""
    copy_of: "Buffer | None" = None
    """The steps that have it as `dst` only copy that buffer, byte for byte."""


class Address(NamedTuple):
    buffer: Buffer
    offset: int = 0


def outermost(buffer: Buffer) -> Address:
    """Where a buffer lies in the one that has memory of its own, which may be itself."""
    offset = 0
    while buffer.within is not None:
        offset += buffer.within.offset
        buffer = buffer.within.buffer
    return Address(buffer, offset)


class Placed(NamedTuple):
    """A tensor in memory."""

    buffer: Buffer
    layout: Layout


@dataclass(eq=False)
class Step:
    """One call of a kernel. It writes only to its argument `dst`, and to a `scratch` that no later step reads."""

    kernel: Kernel
    arguments: Mapping[str, int | Buffer | Address]
    bounds: Sequence[int]
    """The first unit of each thread's part, and then the number of units."""
    cycles: float
    """A rough estimate, to decide whether threads are worth their cost."""
    multiply_adds: int
    node: Node | None
    ownership: dict[Buffer, tuple[int, ...]] = field(default_factory=dict)
    """For each buffer in which threads touch only their own pixels: the offsets in a plane that separate those."""
    target: "Step | None" = None
    """A branch's label."""

    @property
    def is_control(self) -> bool:
        return self.kernel in (LABEL, BRANCH)

    @property
    def is_shared(self) -> bool:
        return self.bounds[1] < self.bounds[-1]

    @cached_property
    def buffers(self) -> dict[str, Buffer]:
        """The buffers among the arguments, by name."""
        buffers = {}
        for name, argument in self.arguments.items():
            if isinstance(argument, Address):
                buffers[name] = argument.buffer
            elif isinstance(argument, Buffer):
                buffers[name] = argument
        return buffers


class KernelPlan:
    """What lowerings build: they look up their operands in it, allocate their results, and add steps."""

    def __init__(self, target: Target, threads: int, consumers: Mapping[Tensor, list[Node]]) -> None:
        self.target = target
        self.threads = threads
        self.consumers = consumers
        self.steps: list[Step] = []
        self.inputs: dict[Tensor, Buffer] = {}
        self.outputs: dict[Tensor, Buffer] = {}
        self.margin = 4 * CACHE_LINE
        """Readable bytes before and after the arena's buffers."""
        self.node: Node | None = None
        """The node being lowered."""
        self.places: dict[Tensor, Placed] = {}
        self.origins: dict[Tensor, View] = {}
        """For a tensor that merely rearranges another: where its elements lie in that one."""
        self.copies: dict[tuple[Tensor, object], Placed] = {}
        """Other forms of tensors, so that each is made once."""
        self._scratches: dict[int, Buffer] = {}

    @cached_property
    def constant_bytes(self) -> int:
        """Of the whole graph, as its file has them."""
        return sum(tensor.value.nbytes for tensor in self.consumers if tensor.value is not None)

    def constant(self, array: Array) -> Buffer:
        """Large new arrays move to pages of their own. Unlike the heap's, those are given back as the image fills."""
        if array.nbytes < _MIN_MAPPED_BYTES or not array.flags.owndata:
            return Buffer(array.nbytes, "constants", np.ascontiguousarray(array))
        mapped = np.ndarray(array.shape, array.dtype, mmap.mmap(-1, array.nbytes))
        mapped[...] = array
        return Buffer(array.nbytes, "constants", mapped)

    def table(self, *columns: ArrayLike) -> Buffer:
        """An int32 table whose rows are the columns' elements, broadcast against each other."""
        rows = np.broadcast_shapes(*map(np.shape, columns))
        table = np.empty((*rows, len(columns)), np.int32)
        for position, column in enumerate(columns):
            table[..., position] = column
        return self.constant(table)

    def allocate(self, layout: Layout, tensor: Tensor | None = None) -> Placed:
        """A new buffer in the arena. If `tensor` is given, this is where it lies from now on."""
        size = layout.extent * layout.itemsize
        decline_unless(size <= MAX_BUFFER_BYTES, "a tensor takes more than 2 GiB")
        placed = Placed(Buffer(size), layout)
        if tensor is not None:
            self.places[tensor] = placed
        return placed

    def scratch(self, size: int) -> tuple[Buffer, int]:
        """Working memory of this size for each thread, and the bytes from one thread's to the next.

        With threads, steps share it, so that each core finds its own part in its own cache.
        """
        if self.threads == 1:
            return Buffer(size), size
        stride = round_up(size + _SCRATCH_GAP_BYTES, _SCRATCH_STEP_BYTES)
        return self._scratches.setdefault(stride, Buffer(self.threads * stride)), stride

    def find(self, tensor: Tensor) -> Placed:
        """Where a tensor lies. One that no step has written is a constant, or an input of the partition."""
        if tensor not in self.places:
            buffer, layout = self.allocate(Layout.of(tensor))
            if tensor.value is None:
                buffer.home = "caller"
                self.inputs[tensor] = buffer
            else:
                buffer = self.constant(tensor.data)
            self.places[tensor] = Placed(buffer, layout)
        return self.places[tensor]

    def divides_pixels(self, layout: Layout) -> bool:
        """Whether each thread has its own pixels of such a tensor, in every layer, or else its own channels."""
        return layout.pixels >= MIN_PIXELS_PER_THREAD * self.threads

    def first_owned(self, layout: Layout) -> Array:
        """Where each thread's own pixels start, in elements from the beginning of a plane."""
        first_pixels = layout.pixels * np.arange(self.threads) // self.threads
        return first_pixels * layout.block

    def balanced(self, costs: Array) -> list[int]:
        """The bounds that give each thread an equal share of units with these costs."""
        middles = np.cumsum(costs) - costs / 2
        shares = costs.sum() * np.arange(self.threads + 1) / self.threads
        bounds: list[int] = np.searchsorted(middles, shares).tolist()
        return bounds

    def add(
        self,
        kernel: Kernel,
        units: int | Sequence[int],
        cycles: float,
        multiply_adds: int = 0,
        /,
        **arguments: int | Buffer | Address,
    ) -> None:
        """Add a step. `units` is their number, to be divided evenly, or the bounds of the threads' parts."""
        dst = arguments["dst"]
        assert isinstance(dst, Buffer)
        is_worth_sharing = cycles >= MIN_SHARED_CYCLES or dst.size >= MIN_SHARED_BYTES
        bounds = self._even_bounds(units) if isinstance(units, int) else units
        if not is_worth_sharing:
            bounds = [0] + [bounds[-1]] * self.threads
        ordered = {name: arguments[name] for name in kernel.arguments}
        self.steps.append(Step(kernel, ordered, bounds, float(cycles), multiply_adds, self.node))

    def label(self) -> Step:
        """A place to branch to, which is yet to be put among the steps."""
        return self._control_step(LABEL, {})

    def branch(self, label: Step, condition: Buffer | None = None) -> None:
        """Go on at the label if the first byte of the condition is not 0, or if there is none."""
        step = self._control_step(BRANCH, {"condition": condition or self.constant(np.ones(1, bool))})
        step.target = label
        self.steps.append(step)

    def _control_step(self, kernel: Kernel, arguments: dict[str, Buffer]) -> Step:
        return Step(kernel, arguments, [0] * (self.threads + 1), 0.0, 0, self.node)

    def _even_bounds(self, units: int) -> list[int]:
        return [ceil_div(units * part, self.threads) for part in range(self.threads + 1)]

    def note_ownership(self, placed: Placed, units: Array, starts: Array, lengths: Array | int) -> None:
        """Record it if the last step's threads keep to their own pixels of a tensor, which may save a barrier.

        Each of `units` touches only `lengths` elements from `starts`, which count from the beginning of a plane.
        """
        step = self.steps[-1]
        buffer, layout = placed
        is_passed_twice = list(step.buffers.values()).count(buffer) > 1
        if self.threads == 1 or not self.divides_pixels(layout) or is_passed_twice:
            return
        edges = np.append(self.first_owned(layout), layout.plane)
        owners = np.searchsorted(step.bounds, units, "right") - 1
        stays_inside = (edges[owners] <= starts) & (starts + lengths <= edges[owners + 1])
        if stays_inside.all():
            step.ownership[buffer] = tuple((edges * layout.itemsize).tolist())
