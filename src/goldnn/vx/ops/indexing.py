"""Gathers, scatters and lookups. An index out of range stops the run."""

from enum import Enum

import numpy as np

from goldnn.graph import Tensor
from goldnn.vx.arguments import Ints
from goldnn.vx.lowering import BOOL, FLOAT32, UINT8, Lowering, flipped, ints, is_asymmetric_bytes, is_movable
from goldnn.vx.operation import Operation


def _coordinates(g: Lowering, indices: Tensor) -> Tensor:
    """Dimension 0 lists an element's coordinates, except in a vector, where each element is one."""
    return g.reshape(indices, (indices.size, 1)) if indices.rank < 2 else indices


class Gather(Operation):
    """The `batch_dims` slowest dimensions pair each part of the input with its own indices."""

    axis: int
    batch_dims: int = 0

    def lower(self, g: Lowering, x: Tensor, indices: Tensor) -> Tensor:
        return g.apply("gather", x, indices, axis=flipped(self.axis, x.rank), batch_dims=self.batch_dims)


class GatherElements(Operation):
    axis: int

    def lower(self, g: Lowering, x: Tensor, indices: Tensor) -> Tensor:
        return g.apply("gather_elements", x, indices, axis=flipped(self.axis, x.rank))


class GatherNd(Operation):
    """Coordinates address the slowest dimensions, and are in TIM-VX's order: the reverse of TensorFlow's."""

    def lower(self, g: Lowering, x: Tensor, indices: Tensor) -> Tensor:
        return g.apply("gather_nd", x, g.apply("reverse", _coordinates(g, indices), ints([-1])))


class EmbeddingLookup(Operation):
    """Takes slices along the table's slowest dimension."""

    def lower(self, g: Lowering, indices: Tensor, table: Tensor) -> Tensor:
        return g.apply("gather", table, indices)


class HashtableLookup(Operation):
    """The keys ascend. The outputs are the table's slice for each query, and 1 where its key was found."""

    def lower(self, g: Lowering, queries: Tensor, keys: Tensor, table: Tensor) -> list[Tensor]:
        table = g.movable(table)
        slices, hits = g.apply_many("hashtable_lookup", queries, keys, table, like=[table, UINT8])
        if is_asymmetric_bytes(table):
            # A miss is a slice of zero bytes in the driver's uint8, which is -128 in int8.
            least = table.blank().holding(np.array(table.limits[0], table.dtype))
            is_found = g.apply("cast", g.along(hits, 0, slices.rank), like=BOOL)
            slices = g.apply("select", is_found, slices, least, like=table)
        return [slices, hits]


class ScatterND(Operation):
    """Adds the updates into zeros. Unlike `GatherNd`'s, the coordinates put the slowest dimension first."""

    shape: Ints

    def lower(self, g: Lowering, indices: Tensor, updates: Tensor) -> Tensor:
        updates = g.summable(updates)
        return g.apply("scatter_nd", _coordinates(g, indices), updates, ints(self.shape[::-1]), like=updates)


class Reduction(Enum):
    REDUCTION_NONE = 0
    REDUCTION_ADD = 1
    REDUCTION_MUL = 2
    REDUCTION_MAX = 3
    REDUCTION_MIN = 4


class ScatterND_ONNX_V16(Operation):
    """A copy of the input with the updates written, or combined with it, at coordinates as in `ScatterND`."""

    ReductionType = Reduction
    REDUCTION_NONE, REDUCTION_ADD, REDUCTION_MUL, REDUCTION_MAX, REDUCTION_MIN = Reduction

    reduction: Reduction = Reduction.REDUCTION_NONE

    def lower(self, g: Lowering, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        x = g.summable(x)
        combine = ("replace", "add", "multiply", "maximum", "minimum")[self.reduction.value]
        return g.apply("scatter_update", x, _coordinates(g, indices), g.convert(updates, x), combine=combine)


class OneHot(Operation):
    """`axis` is the place of the new dimension. As upstream, -1 is the same as 0."""

    takes_any_output_shape = True
    depth: int
    on_value: float = 1.0
    off_value: float = 0.0
    axis: int = 0

    def lower(self, g: Lowering, indices: Tensor) -> Tensor:
        kind = g.out if is_movable(g.out) else FLOAT32
        on, off = (g.convert(Tensor.constant(value), kind) for value in (self.on_value, self.off_value))
        classes = g.convert(indices) if indices.is_quantized else indices
        axis = flipped(0 if self.axis == -1 else self.axis, indices.rank + 1)
        return g.apply("one_hot", classes, ints(self.depth), on, off, like=kind, axis=axis)
