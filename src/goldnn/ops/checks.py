"""Checks on operands, and checked ways to read them."""

from goldnn.arithmetic import Array
from goldnn.graph import Shape, Tensor
from goldnn.graph.tensor import format_dims
from goldnn.ops.registry import require


def require_shape(tensor: Tensor, role: str, *dims: int | None) -> None:
    """None stands for any size."""
    fits = tensor.shaped(dims).admits(tensor.shape)
    require(fits, f"the shape of the {role} is {format_dims(tensor.dims)}, not {format_dims(dims)}")


def along_axis(x: Tensor, *, axis: int) -> Shape:
    """The shape function of an operator that works along one axis and keeps the shape."""
    require(-x.rank <= axis < x.rank, f"the axis {axis} is outside a tensor of rank {x.rank}")
    return x.shape


def integers(tensor: Tensor) -> list[int]:
    """The elements of an operand that holds sizes, axes or positions."""
    require(tensor.dtype.kind in "iu", f"{tensor.label} is {tensor.type_name}, where it must hold integers")
    values: list[int] = tensor.data.reshape(-1).tolist()
    return values


def integer(tensor: Tensor) -> int:
    values = integers(tensor)
    require(len(values) == 1, f"{tensor.label} has {len(values)} elements, where it must have one")
    return values[0]


def alike(part: Tensor, whole: Tensor) -> Array:
    """The elements of an operand that is written into another, where NumPy would cast them silently."""
    require(part.dtype == whole.dtype, f"{part.label} is {part.type_name}, where it must be {whole.type_name}")
    return part.data
