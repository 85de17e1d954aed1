"""Checks on operands, and checked ways to read them."""

from collections.abc import Sequence

from goldnn.arithmetic import Array
from goldnn.errors import require
from goldnn.graph import Shape, Tensor
from goldnn.graph.limits import checked_shape
from goldnn.graph.tensor import format_dims


def require_shape(tensor: Tensor, role: str, *dims: int | None) -> None:
    """None stands for any size."""
    fits = tensor.shaped(dims).admits(tensor.shape)
    require(fits, f"the shape of the {role} is {format_dims(tensor.dims)}, not {format_dims(dims)}")


def require_rank(tensor: Tensor, role: str, *, least: int) -> None:
    require(tensor.rank >= least, f"the {role} has rank {tensor.rank}, where it needs {least} or more")


def require_spread(shape: Shape, role: str, target: Shape) -> None:
    """The shape must broadcast to `target`, and leave that as it is."""
    fits = len(shape) <= len(target) and all(n in (1, m) for n, m in zip(shape[::-1], target[::-1], strict=False))
    require(fits, f"the shape of the {role} is {format_dims(shape)}, which does not broadcast to {format_dims(target)}")


def checked_axis(axis: int, rank: int) -> int:
    """The axis, counted from the front."""
    require(-rank <= axis < rank, f"the axis {axis} is outside a tensor of rank {rank}")
    return axis % rank


def distinct_axes(axes: Sequence[int], rank: int) -> Shape:
    counted = tuple(checked_axis(axis, rank) for axis in axes)
    require(len(set(counted)) == len(counted), f"the axes {list(axes)} name one axis twice")
    return counted


def along_axis(x: Tensor, *, axis: int) -> Shape:
    """The shape function of an operator that works along one axis and keeps the shape."""
    checked_axis(axis, x.rank)
    return x.shape


def require_integers(tensor: Tensor) -> None:
    require(tensor.dtype.kind in "iu", f"{tensor.label} is {tensor.type_name}, where it must hold integers")


def require_results(outs: Sequence[Tensor], count: int) -> None:
    """For an operator that reads its declared results before its shapes are known."""
    require(len(outs) == count, f"it has {count} results, not {len(outs)}")


def integers(tensor: Tensor) -> list[int]:
    """The elements of an operand that holds sizes, axes or positions."""
    require_integers(tensor)
    values: list[int] = tensor.data.reshape(-1).tolist()
    return values


def scalar(tensor: Tensor) -> Array:
    """The one element of an operand of any rank."""
    require(tensor.size == 1, f"{tensor.label} has {tensor.size} elements, where it must have one")
    return tensor.data.reshape(())


def integer(tensor: Tensor) -> int:
    return integers(tensor.holding(scalar(tensor)))[0]


def given_shape(tensor: Tensor) -> Shape:
    """The shape that an operand lists."""
    return checked_shape(tuple(integers(tensor)))


def require_type_of(part: Tensor, whole: Tensor) -> None:
    """For an operand that is combined with another, where NumPy would cast it silently."""
    require(part.dtype == whole.dtype, f"{part.label} is {part.type_name}, where it must be {whole.type_name}")


def scalar_like(part: Tensor, whole: Tensor) -> Array:
    require_type_of(part, whole)
    return scalar(part)
