"""Operators that give the same elements another shape or order."""

import math

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import require
from goldnn.graph import Tensor, int32
from goldnn.graph.limits import checked_shape
from goldnn.onnx_format.read.operation import Operation, integers
from goldnn.onnx_format.read.operators.operands import listed, size_along
from goldnn.onnx_format.read.table import Ints, like, translates
from goldnn.ops.checks import distinct_axes
from goldnn.ops.shapes import common_shape
from goldnn.sizes import ceil_div


@translates("Identity", moves=True)
def identity(op: Operation, x: Tensor) -> Tensor:
    return x


@translates("Reshape", moves=True)
def reshape(op: Operation, x: Tensor, shape: Array, *, allowzero: int = 0) -> Tensor:
    sizes = integers(shape)
    if 0 in sizes and not allowzero:
        require(0 not in sizes[x.rank :], f"the shape {sizes} copies a size that {list(x.shape)} lacks")
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return op.apply("reshape", x, int32(sizes))


@translates("Flatten", moves=True)
def flatten(op: Operation, x: Tensor, *, axis: int = 1) -> Tensor:
    require(-x.rank <= axis <= x.rank, f"the axis {axis} is outside a tensor of rank {x.rank}")
    return op.apply("reshape", x, int32([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])]))


@translates("Squeeze", moves=True)
def squeeze(op: Operation, x: Tensor, given_axes: Array | None = None, *, axes: Ints = ()) -> Tensor:
    chosen = listed(given_axes, axes)
    return op.apply("squeeze", x, int32(chosen)) if chosen else op.apply("squeeze", x)


@translates("Unsqueeze", moves=True)
def unsqueeze(op: Operation, x: Tensor, given_axes: Array | None = None, *, axes: Ints = ()) -> Tensor:
    chosen = listed(given_axes, axes)
    for axis in chosen if len(chosen) == 1 else sorted(distinct_axes(chosen, x.rank + len(chosen))):
        x = op.apply("expand_dims", x, int32(axis))
    return x


@translates("Expand", moves=True)
def expand(op: Operation, x: Tensor, shape: Array) -> Tensor:
    return op.apply("broadcast_to", x, int32(checked_shape(common_shape(x.shape, (*integers(shape),)))))


@translates("Tile", moves=True)
def tile(op: Operation, x: Tensor, repeats: Array) -> Tensor:
    return op.apply("tile", x, int32(integers(repeats)))


@translates("Transpose", moves=True)
def transpose(op: Operation, x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return op.permuted(x, range(x.rank)[::-1] if perm is None else perm)


@translates("Concat", moves=True, folds=True)
def concat(op: Operation, *parts: Tensor, axis: int) -> Tensor:
    return op.compute("concat", *parts, axis=axis)


@translates("Split", moves=True)
def split(
    op: Operation,
    x: Tensor,
    given_sizes: Array | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    split: Ints = (),
) -> list[Tensor]:
    """With `num_outputs`, the last part is smaller where the axis does not divide evenly."""
    count = len(op.outs)
    sizes = listed(given_sizes, split)
    if num_outputs is not None:
        require(num_outputs == count and not sizes, f"its num_outputs {num_outputs} contradicts its parts")
        each = ceil_div(size_along(x, axis), count)
        sizes = [each] * (count - 1) + [size_along(x, axis) - each * (count - 1)]
    require(min(sizes, default=0) >= 0, f"the sizes {list(sizes)} of its parts hold a negative number")
    return op.apply_many("split", x, int32(axis), *([int32(sizes)] if sizes else []), like=[x] * count)


def _images(op: Operation, x: Tensor) -> Tensor:
    require(x.rank == 4, f"the input has rank {x.rank}, not 4")
    return op.channels_last(x)


def _has_channels_first(mode: str) -> bool:
    """Whether a block's cells are the inner part of a channel's number."""
    require(mode in ("DCR", "CRD"), f"there is no mode {mode!r}")
    return mode == "CRD"


@translates("SpaceToDepth", moves=True)
def space_to_depth(op: Operation, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    cells = op.apply("space_to_depth", _images(op, x), block=blocksize)
    if _has_channels_first(mode):
        cells = op.apply("channel_shuffle", cells, groups=blocksize**2)
    return op.channels_first(cells, 4)


@translates("DepthToSpace", moves=True)
def depth_to_space(op: Operation, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    blocks = op.apply("depth_to_space", _images(op, x), block=blocksize, channels_first=_has_channels_first(mode))
    return op.channels_first(blocks, 4)


@translates("Shape", gives=like(np.int64), takes_stored=True)
def shape_of(op: Operation, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    sizes = op.apply("shape", x, like=op.out)
    if start == 0 and end is None:
        return sizes
    axes = range(x.rank)[start:end]
    return op.apply("slice", sizes, int32([axes.start]), int32([len(axes)]))


@translates("Size", gives=like(np.int64), takes_stored=True)
def size_of(op: Operation, x: Tensor) -> Tensor:
    return op.apply("reduce", op.apply("shape", x, like=op.out), int32([0]), kind="prod")
