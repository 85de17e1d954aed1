"""Reshaping, transposing, concatenating and splitting."""

import numpy as np

from goldnn.errors import require
from goldnn.graph import Tensor
from goldnn.vx.arguments import Ints
from goldnn.vx.lowering import FLOAT32, Lowering, flipped, flipped_axes, ints, is_movable, require_count
from goldnn.vx.operation import Operation

_UNSIGNED_MINUS_ONE = 2**32 - 1
"""In C++ the sizes are unsigned, so -1 arrives as the greatest."""


class Reshape(Operation):
    """A size of 0 keeps the input's, and one size may be -1 for the rest."""

    target_shape: Ints

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        kept = dict(enumerate(x.shape[::-1]))
        sizes = [size or kept.get(at, 0) for at, size in enumerate(self.target_shape)]
        sizes = [-1 if size == _UNSIGNED_MINUS_ONE else size for size in sizes]
        return g.apply("reshape", x, ints(sizes[::-1]))


class Squeeze(Operation):
    axis: Ints

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        return g.apply("squeeze", x, flipped_axes(self.axis, x.rank))


class Transpose(Operation):
    """Dimension i of the output is dimension perm[i] of the input. An empty `perm` reverses them."""

    perm: Ints

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        perm = self.perm or range(x.rank)[::-1]
        require(sorted(perm) == [*range(x.rank)], f"{[*perm]} is no order of {x.rank} dimensions")
        return g.transpose(x, [flipped(axis, x.rank) for axis in perm[::-1]])


class Reverse(Operation):
    axis: Ints

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        return g.apply("reverse", x, flipped_axes(self.axis, x.rank))


class Tile(Operation):
    multiples: Ints

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        return g.apply("tile", x, ints(self.multiples[::-1]))


class Broadcast(Operation):
    """`dimensions` gives the place in `shape` of each of the input's dimensions. By default they come first."""

    shape: Ints
    dimensions: Ints = ()

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        if self.dimensions:
            places = [flipped(axis, len(self.shape)) for axis in self.dimensions[::-1]]
            require(len(set(places)) == len(places) == x.rank, f"{[*self.dimensions]} cannot place {x.rank} dimensions")
            sizes = dict(zip(places, x.shape, strict=True))
            ordered = g.transpose(x, np.argsort(places).tolist())
            x = g.reshape(ordered, tuple(sizes.get(axis, 1) for axis in range(len(self.shape))))
        return g.apply("broadcast_to", x, ints(self.shape[::-1]))


class ShuffleChannel(Operation):
    num_groups: int
    index_axis: int

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        return g.apply("channel_shuffle", x, groups=self.num_groups, axis=flipped(self.index_axis, x.rank))


def _joined(g: Lowering, operator: str, parts: tuple[Tensor, ...], axis: int) -> Tensor:
    common = g.out if is_movable(g.out) else FLOAT32
    # The operator rescales quantized parts itself, by the profile's rule for it.
    alike = (part if part.dtype == common.dtype and is_movable(part) else g.convert(part, common) for part in parts)
    return g.apply(operator, *alike, like=common, axis=axis)


class Concat(Operation):
    axis: int
    input_cnt: int

    def lower(self, g: Lowering, *parts: Tensor) -> Tensor:
        require_count("input_cnt", self.input_cnt, parts)
        parts = tuple(g.with_rank(part, max(part.rank, 1)) for part in parts)
        return _joined(g, "concat", parts, flipped(self.axis, parts[0].rank))


class Stack(Operation):
    axis: int
    input_cnt: int

    def lower(self, g: Lowering, *parts: Tensor) -> Tensor:
        require_count("input_cnt", self.input_cnt, parts)
        return _joined(g, "pack", parts, flipped(self.axis, parts[0].rank + 1))


class Split(Operation):
    """`slices` gives each output's size along the axis. With none, the parts are equal."""

    axis: int
    slices: Ints

    def lower(self, g: Lowering, x: Tensor) -> list[Tensor]:
        x = g.movable(x)
        sizes = ints(self.slices) if self.slices else None
        return g.apply_many("split", x, flipped_axes([self.axis], x.rank), sizes, like=[x] * len(g.outs))


class Unstack(Operation):
    axis: int
    output_num: int

    def lower(self, g: Lowering, x: Tensor) -> list[Tensor]:
        require_count("output_num", self.output_num, g.outs)
        x = g.movable(x)
        return g.apply_many("unpack", x, like=[x] * len(g.outs), axis=flipped(self.axis, x.rank))
