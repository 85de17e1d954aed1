"""Operators that give the same elements another shape or order."""

from goldnn.arithmetic import Array
from goldnn.errors import require
from goldnn.graph import Tensor, int32
from goldnn.onnx_format.read.operation import Operation, integers
from goldnn.onnx_format.read.table import Ints, translates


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


@translates("Transpose", moves=True)
def transpose(op: Operation, x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return op.permuted(x, range(x.rank)[::-1] if perm is None else perm)


@translates("Concat", moves=True, folds=True)
def concat(op: Operation, *parts: Tensor, axis: int) -> Tensor:
    return op.compute("concat", *parts, axis=axis)
