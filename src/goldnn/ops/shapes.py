"""The shape functions that many operators share."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest

from goldnn.errors import ModelError
from goldnn.graph import Shape, Tensor, Unknown
from goldnn.graph.tensor import format_dims

ShapeFunction = Callable[..., Shape | list[Shape]]


@dataclass(frozen=True)
class Trial:
    """In place of a shape function: try the definition itself, on zeros for the named operands.

    One that only moves them gets views that hold nothing.

    It suits cheap operators. The other operands decide the shape, so their values must be known.
    """

    operands: tuple[str, ...]


def trial(*operands: str) -> Trial:
    return Trial(operands)


def from_data(*_: Tensor | None) -> Shape:
    """The shape function of an operator whose result's size depends on its operands' values."""
    raise Unknown


def like_first(x: Tensor, *_: Tensor | None) -> Shape:
    return x.shape


def common_shape(*shapes: Shape) -> Shape:
    """What all these shapes broadcast to."""
    by_axis = [set(sizes) - {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(sizes) > 1 for sizes in by_axis):
        raise ModelError(f"the shapes {' and '.join(map(format_dims, shapes))} do not broadcast")
    return tuple(max(sizes, default=1) for sizes in reversed(by_axis))


def broadcast(*operands: Tensor | None) -> Shape:
    return common_shape(*(tensor.shape for tensor in operands if tensor is not None))
