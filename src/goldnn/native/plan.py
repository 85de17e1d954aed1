"""A plan: the kernel calls that compute a stretch of nodes, and the buffers that they work on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic import Array
from goldnn.graph import Node, Tensor
from goldnn.native.kernels import Kernel
from goldnn.native.layout import LINE, Encoding, Layout
from goldnn.native.targets import Target
from goldnn.passes.matching import decline_unless

MAX_BUFFER_BYTES = 2**31 - 2**20
"""Tables hold 32-bit offsets."""
MIN_PIXELS_PER_THREAD = 32
MIN_SHARED_CYCLES, MIN_SHARED_BYTES = 4000, 8192
"""A step is shared if it takes this long, or if its result is too large to be moved between cores cheaply."""


@dataclass(eq=False)
class Buffer:
    size: int
    home: Literal["arena", "constants", "caller"] = "arena"
    data: Array | None = None
    stays: bool = False
    """It must lie in the arena: some kernel reads past its ends, or it holds other buffers."""
    within: "Address | None" = None
    """Set when it is a part of another buffer."""


class Address(NamedTuple):
    buffer: Buffer
    offset: int = 0


class Placed(NamedTuple):
    buffer: Buffer
    layout: Layout


@dataclass
class Step:
    """One call of a kernel. It writes only to its argument `dst`."""

    kernel: Kernel
    arguments: Mapping[str, int | Buffer | Address]
    bounds: Sequence[int]
    """The first unit of each thread's part, and then the number of units."""
    cycles: float
    """A rough estimate, to decide whether threads are worth their cost."""
    multiply_adds: int
    node: Node | None
    territories: dict[Buffer, object] = field(default_factory=dict)
    """The buffers of which each thread touches only its own pixels, with what says where those lie."""

    @cached_property
    def buffers(self) -> dict[str, Buffer]:
        addresses = self.arguments.items()
        return {name: x.buffer if isinstance(x, Address) else x for name, x in addresses if not isinstance(x, int)}


class KernelPlan:
    def __init__(self, target: Target, threads: int, consumers: Mapping[Tensor, list[Node]]) -> None:
        self.target, self.threads, self.consumers = target, threads, consumers
        self.steps: list[Step] = []
        self.inputs: dict[Tensor, Buffer] = {}
        self.outputs: dict[Tensor, Buffer] = {}
        self.margin = 4 * LINE
        """Readable bytes before and after the arena's buffers."""
        self.node: Node | None = None
        """The node being lowered."""
        self.places: dict[Tensor, Placed] = {}
        self.origins: dict[Tensor, tuple[Placed, Array]] = {}
        """For a tensor that merely rearranges another: that one, and the position there of each element."""
        self.copies: dict[tuple[Tensor, object], Placed] = {}
        """Other forms of tensors, so that each is made once."""

    def constant(self, array: Array) -> Buffer:
        return Buffer(array.nbytes, "constants", np.ascontiguousarray(array))

    def table(self, *columns: ArrayLike) -> Buffer:
        """An int32 table whose rows are the columns' elements, broadcast against each other."""
        table = np.empty((*np.broadcast_shapes(*map(np.shape, columns)), len(columns)), np.int32)
        for position, column in enumerate(columns):
            table[..., position] = column
        return self.constant(table)

    def allocate(self, layout: Layout, tensor: Tensor | None = None) -> Placed:
        size = layout.extent * layout.itemsize
        decline_unless(size <= MAX_BUFFER_BYTES, "a tensor takes more than 2 GiB")
        placed = Placed(Buffer(size), layout)
        if tensor is not None:
            self.places[tensor] = placed
        return placed

    def find(self, tensor: Tensor) -> Placed:
        """Where a tensor lies. One that no step has written is a constant, or an input of the stretch."""
        if tensor not in self.places:
            buffer, layout = self.allocate(Layout.plain(tensor.shape, Encoding(tensor.dtype)))
            if tensor.value is None:
                buffer.home, self.inputs[tensor] = "caller", buffer
            self.places[tensor] = Placed(buffer if tensor.value is None else self.constant(tensor.value), layout)
        return self.places[tensor]

    def origin(self, tensor: Tensor) -> tuple[Placed, Array]:
        """Where to copy each element from. The copies in between are dropped if nothing else needs them."""
        return self.origins.get(tensor) or (self.find(tensor), self.find(tensor).layout.offsets())

    def divides_pixels(self, layout: Layout) -> bool:
        """Whether each thread has its own pixels of such a tensor, in every layer, or else its own channels."""
        return layout.pixels >= MIN_PIXELS_PER_THREAD * self.threads

    def balanced(self, costs: Array) -> list[int]:
        """The bounds that give each thread an equal share of units with these costs."""
        middles = np.cumsum(costs) - costs / 2
        bounds: list[int] = np.searchsorted(middles, costs.sum() * np.arange(self.threads + 1) / self.threads).tolist()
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
        """`units` is their number, to be divided evenly, or the bounds of the threads' parts."""
        dst, count = arguments["dst"], units if isinstance(units, int) else units[-1]
        assert isinstance(dst, Buffer)
        if cycles < MIN_SHARED_CYCLES and dst.size < MIN_SHARED_BYTES:
            units = [0, *[count] * self.threads]
        elif isinstance(units, int):
            units = [-(-count * part // self.threads) for part in range(self.threads + 1)]
        ordered = {name: arguments[name] for name in kernel.arguments}
        self.steps.append(Step(kernel, ordered, units, float(cycles), multiply_adds, self.node))

    def note_ownership(self, placed: Placed, units: Array, starts: Array, lengths: Array | int) -> None:
        """Record it if the last step's threads keep to their own pixels of a tensor.

        Each of `units` touches only `lengths` elements from `starts`, which count from the beginning of a plane.
        """
        step, layout = self.steps[-1], placed.layout
        if self.threads == 1 or not self.divides_pixels(layout) or [*step.buffers.values()].count(placed.buffer) > 1:
            return
        edges = np.append(layout.pixels * np.arange(self.threads) // self.threads * layout.block, layout.plane)
        owners = np.searchsorted(step.bounds, units, "right") - 1
        if ((edges[owners] <= starts) & (starts + lengths <= edges[owners + 1])).all():
            step.territories[placed.buffer] = tuple((edges * layout.itemsize).tolist())
