"""Comparisons, truth values, bits and choices."""

from collections.abc import Callable

import numpy as np

from goldnn.arithmetic import Array, Rescale, Rule
from goldnn.graph import Shape, Tensor
from goldnn.ops.registry import broadcast, like_first, operator, require
from goldnn.ops.values import are_narrow, carried, centered, real

_COMPARISONS = {
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
}


def _declare_comparison(name: str, compare: Callable[[Array, Array], Array]) -> None:
    @operator(
        broadcast, name=name, family="equality" if compare in (np.equal, np.not_equal) else "order", elementwise=True
    )
    def definition(a: Tensor, b: Tensor, *, out: Tensor, rule: Rule) -> Array:
        if rule.in_fixed_point and are_narrow(a, b):
            # Both sides are rounded to 256ths, so values that are closer than that may compare equal.
            left, right = (Rescale.by(x.scale, rule)(centered(x) << 8) for x in (a, b))
        elif rule.formula == "raw":
            left, right = a.data, b.data
        else:
            left, right = real(a), real(b)
        return compare(left, right).astype(out.dtype)


def _right_shift(a: Array, count: Array) -> Array:
    shifted: Array = a >> np.clip(count, 0, 8 * a.dtype.itemsize - 1)
    return shifted


_BITS: dict[str, Callable[[Array, Array], Array]] = {
    "logical_and": lambda a, b: (a != 0) & (b != 0),
    "logical_or": lambda a, b: (a != 0) | (b != 0),
    "bitwise_xor": np.bitwise_xor,
    "right_shift": _right_shift,
}


def _declare_on_bits(name: str, function: Callable[[Array, Array], Array]) -> None:
    @operator(broadcast, name=name, elementwise=True)
    def definition(a: Tensor, b: Tensor, *, out: Tensor) -> Array:
        return function(a.data, b.data).astype(out.dtype)


for _name, _compare in _COMPARISONS.items():
    _declare_comparison(_name, _compare)
for _name, _function in _BITS.items():
    _declare_on_bits(_name, _function)


@operator(like_first, elementwise=True)
def logical_not(x: Tensor, *, out: Tensor) -> Array:
    result: Array = (x.data == 0).astype(out.dtype)
    return result


@operator(broadcast, family="select", elementwise=True)
def select(condition: Tensor, a: Tensor, b: Tensor, *, out: Tensor, rule: Rule) -> Array:
    return np.where(condition.data != 0, carried(a, out, rule), carried(b, out, rule))


def _rows_shape(condition: Tensor, a: Tensor, b: Tensor) -> Shape:
    shape = broadcast(a, b)
    require(
        condition.size == 1 or condition.shape in (shape, shape[:1]),
        f"a condition of shape {list(condition.shape)} fits neither the shape {list(shape)} nor its first axis",
    )
    return shape


@operator(_rows_shape, family="select")
def select_rows(condition: Tensor, a: Tensor, b: Tensor, *, out: Tensor, rule: Rule) -> Array:
    """`select`, where the condition may also be a vector that chooses along the first axis."""
    rank = max(a.rank, b.rank)
    aligned = condition.holding(condition.data.reshape((*condition.shape, *(1,) * rank)[:rank]))
    return select(aligned, a, b, out=out, rule=rule)
