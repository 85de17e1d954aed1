"""Checks for shape functions."""

from goldnn.graph import Tensor
from goldnn.graph.tensor import format_dims
from goldnn.ops.registry import require


def require_shape(tensor: Tensor, role: str, *dims: int | None) -> None:
    """None stands for any size."""
    fits = tensor.shaped(dims).admits(tensor.shape)
    require(fits, f"the shape of the {role} is {format_dims(tensor.dims)}, not {format_dims(dims)}")
