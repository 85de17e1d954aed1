"""Comparisons, truth values, bits and choices."""

from collections.abc import Callable

import numpy as np

from goldnn.arithmetic import Array, Rescale, Rule
from goldnn.errors import require
from goldnn.graph import Shape, Tensor
from goldnn.ops.checks import require_type_of
from goldnn.ops.composition import Composer, composite
from goldnn.ops.registry import operator
from goldnn.ops.shapes import broadcast, like_first
from goldnn.ops.traits import BITS, INTEGERS
from goldnn.ops.values import are_narrow, carried, centered, dequantize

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
        elif rule.is_raw:
            left = a.data
            right = b.data
        else:
            left = dequantize(a)
            right = dequantize(b)
        return compare(left, right).astype(out.dtype)


for _name, _compare in _COMPARISONS.items():
    _declare_comparison(_name, _compare)


def _bitwise_shape(a: Tensor, b: Tensor) -> Shape:
    require_type_of(b, a)
    return broadcast(a, b)


@operator(_bitwise_shape, elementwise=True, takes=BITS)
def bitwise_xor(a: Tensor, b: Tensor, *, out: Tensor) -> Array:
    result: Array = (a.data ^ b.data).astype(out.dtype)
    return result


@operator(_bitwise_shape, elementwise=True, takes=INTEGERS)
def right_shift(a: Tensor, count: Tensor, *, out: Tensor) -> Array:
    shifted: Array = a.data >> np.clip(count.data, 0, 8 * a.dtype.itemsize - 1)
    return shifted.astype(out.dtype)


@operator(broadcast, elementwise=True)
def logical_and(a: Tensor, b: Tensor, *, out: Tensor) -> Array:
    both: Array = (a.data != 0) & (b.data != 0)
    return both.astype(out.dtype)


@operator(broadcast, elementwise=True)
def logical_or(a: Tensor, b: Tensor, *, out: Tensor) -> Array:
    either: Array = (a.data != 0) | (b.data != 0)
    return either.astype(out.dtype)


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


@composite(_rows_shape, family="select", has_weights=False)
def select_rows(net: Composer, condition: Tensor, a: Tensor, b: Tensor, *, out: Tensor, rule: Rule) -> list[Tensor]:
    """`select`, where the condition may also be a vector that chooses along the first axis."""
    rank = max(a.rank, b.rank)
    aligned = net.reshape(condition, (*condition.shape, *(1,) * rank)[:rank])
    return [net.apply("select", aligned, a, b, like=out, rule=rule)]
