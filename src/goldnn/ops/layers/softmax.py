"""Softmax and its logarithm.

The integer forms take three steps, each elementwise, with a row's maximum and a row's sum between them:
the `exponentials` of the differences from the maximum, the `reciprocal` of the sum of their `summands`, and the
`probabilities` that the two give together.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache

import numpy as np

from goldnn.arithmetic import Array, Formula, Rescale, Rule, round_away, transcendental
from goldnn.arithmetic.elementary import exp, log
from goldnn.arithmetic.fixed_point import (
    bit_length,
    clip_to,
    high_product,
    shift_away,
    shift_up,
    split_multiplier,
    with_length,
)
from goldnn.arithmetic.lookup import look_up
from goldnn.arithmetic.roundings import ONE_STEP
from goldnn.arithmetic.tables import interpolate, interpolation_table
from goldnn.graph import Tensor
from goldnn.ops.checks import along_axis
from goldnn.ops.composition import INT64, Composer, composite
from goldnn.ops.elementwise.pointwise import are_symmetric_int16, elementary
from goldnn.ops.registry import operator
from goldnn.ops.values import are_narrow, dequantize, quantize, saturate

_SUM_HEADROOM = 5
"""A scaled table's sums stay this far under float32's limit, as a natural logarithm."""


@dataclass(frozen=True)
class Softmax8:
    """For 8-bit inputs. Differences are in Q5, exponentials in Q0 and their sum in Q12."""

    gain: float
    """The real value of one step, times beta."""
    out: Tensor
    rule: Rule

    @property
    def multiplier(self) -> tuple[Array, Array]:
        limit = 2**30 - 1 if self.rule.method == ONE_STEP else 2**31 - 1
        return split_multiplier(min(self.gain * 2**26, limit))

    @property
    def radius(self) -> int:
        """Larger differences might not fit in Q5, and count as minus infinity."""
        return (31 << 26) >> int(self.multiplier[1])

    def arguments(self, differences: Array) -> Array:
        return Rescale.exactly(*self.multiplier, self.rule)(np.maximum(differences, -self.radius))

    def exponentials(self, differences: Array) -> Array:
        steps = np.arange(256)
        table = transcendental.exp_of_negative(self.arguments(-steps), 5) * (steps <= self.radius)
        return look_up(-differences, table)

    def summands(self, exponentials: Array) -> Array:
        return shift_up(exponentials, 12)

    def reciprocal(self, sums: Array) -> tuple[Array, Array]:
        """A factor, and the right shift that takes its product with an exponential to the result's steps."""
        mantissa, exponent = transcendental.reciprocal(sums)
        return mantissa, 12 - 8 * self.out.dtype.itemsize - exponent

    def probabilities(self, exponentials: Array, factor: Array, shift: Array) -> Array:
        return saturate(shift_away(high_product(exponentials, factor), shift) + self.out.limits[0], self.out)


@cache
def _tables16(precision: type[np.floating]) -> tuple[Array, Array]:
    """exp on [-10, 0] and 1 / (1 + x) on [0, 1], in units of 2^-15."""
    result_scale = precision(2) / 65535
    return (
        interpolation_table(
            lambda v: np.exp(v.astype(np.float64)).astype(precision), precision(10) / 65535, 32767, result_scale
        ),
        interpolation_table(lambda v: 1 / (1 + v), precision(1) / 65535, -32768, result_scale),
    )


@dataclass(frozen=True)
class Softmax16:
    """For int16 inputs and results, by two interpolated tables."""

    gain: float
    out: Tensor
    rule: Rule

    @property
    def _tables(self) -> tuple[Array, Array]:
        return _tables16(np.float32 if self.rule.float32_tables else np.float64)

    def exponentials(self, differences: Array) -> Array:
        scaled = Rescale.by(self.gain / (10 / 65535), self.rule)(differences, 32767)
        return interpolate(self._tables[0], clip_to(scaled, 15))

    def summands(self, exponentials: Array) -> Array:
        return exponentials

    def reciprocal(self, sums: Array) -> tuple[Array, Array]:
        length = bit_length(sums)
        # The sum's leading bits, as 1 + x, with x spread over the range of int16.
        leading = shift_up(with_length(sums, length, 31), 14)
        return interpolate(self._tables[1], clip_to(leading - 2**16 - 2**15, 15)), length - 1

    def probabilities(self, exponentials: Array, factor: Array, shift: Array) -> Array:
        return saturate(shift_up(exponentials * factor, shift), self.out)


@dataclass(frozen=True)
class SoftmaxByTable:
    """For 8-bit inputs under a float rounding. The exponentials are in Q30, so that their sum is exact in any order."""

    gain: float
    out: Tensor
    rule: Rule

    def exponentials(self, differences: Array) -> Array:
        return look_up(-differences, np.rint(np.exp(-self.gain * np.arange(256)) * 2**30).astype(np.int32))

    def summands(self, exponentials: Array) -> Array:
        return exponentials

    def reciprocal(self, sums: Array) -> tuple[Array, Array]:
        return 1 / sums.astype(np.float32), np.array(0)

    def probabilities(self, exponentials: Array, factor: Array, _: Array) -> Array:
        return quantize(exponentials.astype(np.float32) * factor, self.out, rule=self.rule)


@dataclass(frozen=True)
class SoftmaxInOrder(ABC):
    """From a table of float32 exponentials, which are added one after another."""

    table: Array
    """For each distance from the row's maximum."""
    out: Tensor

    def exponentials(self, differences: Array) -> Array:
        return look_up(-differences, self.table.view(np.int32)).view(np.float32)

    @abstractmethod
    def row_constant(self, sums: Array) -> Array: ...

    @abstractmethod
    def probabilities(self, exponentials: Array, constant: Array) -> Array: ...


class _ByReciprocal(SoftmaxInOrder):
    """LiteRT's optimized form."""

    def row_constant(self, sums: Array) -> Array:
        factor: Array = 1 / (sums * np.float32(self.out.scale))
        return factor

    def probabilities(self, exponentials: Array, constant: Array) -> Array:
        steps = exponentials * constant
        if self.out.dtype == np.uint8:
            return saturate(np.floor(steps + 0.5), self.out)
        return saturate(round_away(steps) + self.out.zero_point, self.out)


class _ByDivision(SoftmaxInOrder):
    """onnxruntime's form, in which a probability of one is a whole number of steps."""

    def row_constant(self, sums: Array) -> Array:
        return sums.astype(np.float64)

    def probabilities(self, exponentials: Array, constant: Array) -> Array:
        one = np.float64(np.floor(1 / np.float32(self.out.scale)))
        return saturate(np.rint(exponentials.astype(np.float64) * one / constant) + self.out.zero_point, self.out)


def softmax_in_order(x: Tensor, out: Tensor, rule: Rule, beta: float, axis: int) -> SoftmaxInOrder | None:
    """The form with a table of floats, if one applies."""
    is_by_table = rule.method in (Formula.FLOAT_TABLE, Formula.SCALED_TABLE)
    if not (is_by_table and are_narrow(x, out) and x.size and beta > 0):
        return None
    gain = np.float32(x.scale) * np.float32(beta)
    differences = -np.arange(x.limits[1] - x.limits[0] + 1)
    if rule.method is Formula.FLOAT_TABLE:
        return _ByReciprocal(elementary(np.exp)(gain * differences.astype(np.float32)), out)
    largest_term = np.finfo(np.float32).max / np.float32(x.shape[axis])
    lift = float(elementary(log)(largest_term)) - _SUM_HEADROOM
    return _ByDivision(exp((differences + lift / float(gain)) * float(gain)).astype(np.float32), out)


def integer_softmax(x: Tensor, out: Tensor, rule: Rule, beta: float) -> Softmax8 | Softmax16 | SoftmaxByTable | None:
    """The integer form that applies, if any. The fixed-point ones assume the result's usual quantization."""
    if rule.in_float and are_narrow(x, out) and x.dtype.itemsize == 1 and beta >= 0:
        return SoftmaxByTable(x.scale * beta, out, rule)
    if not (rule.in_fixed_point and are_narrow(x, out)) or not (x.element.fills_dtype and out.element.fills_dtype):
        return None
    if are_symmetric_int16(x, out) and math.isclose(out.scale, 2**-15, rel_tol=1e-3) and beta > 0:
        return Softmax16(float(rule.multiplier(x.scale, np.float32(beta), over=1)), out, rule)
    gain = x.scale * float(np.float32(beta))
    # The reference checks that quantization only from int8 to int8, and elsewhere ignores it.
    fits = out.dtype != np.int8 or (out.zero_point == -128 and math.isclose(out.scale, 2**-8, rel_tol=1e-3))
    if x.dtype.itemsize == 1 and fits and gain * 2**26 > 1:
        return Softmax8(gain, out, rule)
    return None


def _differences(x: Tensor, axis: int) -> Array:
    differences: Array = x.data.astype(np.int64) - x.data.max(axis, keepdims=True, initial=x.limits[0])
    return differences


def _precision(x: Tensor, rule: Rule) -> type[np.floating]:
    return np.float64 if x.dtype == np.float64 else rule.float_rounding.precision


def _real_arguments(x: Tensor, rule: Rule, beta: float, axis: int) -> Array:
    """beta * x, less its greatest value in the row, so that no exponential overflows."""
    values = dequantize(x).astype(_precision(x, rule), copy=False)
    if beta < 0:
        values = -values
    arguments: Array = (values - values.max(axis, keepdims=True, initial=-np.inf)) * abs(beta)
    return arguments


@operator(along_axis, family="softmax")
def softmax(x: Tensor, *, out: Tensor, rule: Rule, beta: float = 1.0, axis: int = -1) -> Array:
    if form := integer_softmax(x, out, rule, beta):
        exponentials = form.exponentials(_differences(x, axis))
        sums = form.summands(exponentials).sum(axis, keepdims=True, dtype=np.int64)
        return form.probabilities(exponentials, *form.reciprocal(sums))
    if ordered := softmax_in_order(x, out, rule, beta, axis):
        exponentials = ordered.exponentials(_differences(x, axis))
        sums = np.take(np.cumsum(exponentials, axis), [-1], axis)
        return ordered.probabilities(exponentials, ordered.row_constant(sums))
    exponentials = elementary(np.exp)(_real_arguments(x, rule, beta, axis))
    return quantize(exponentials / exponentials.sum(axis, keepdims=True), out, rule=rule)


def _integer_log_softmax(net: Composer, form: Softmax8, x: Tensor, axis: int) -> Tensor:
    """Results are in sixteenths below the greatest stored value, which stands for 0."""
    top = net.reduce(x, (axis,), "max")

    def summands(x: Tensor, top: Tensor) -> Array:
        return form.summands(form.exponentials(x.data.astype(np.int32) - top.data))

    def least_difference(logarithm: Tensor) -> Array:
        """Under it, the subtraction would leave Q5. The reference judges that by a rounded bound."""
        mantissa, exponent = form.multiplier
        bound = Rescale.by(2.0 ** (31 - exponent) / mantissa, form.rule)(logarithm.data - 2**31)
        least: Array = np.maximum(bound, -form.radius - 1) + 1
        return least

    def results(x: Tensor, top: Tensor, logarithm: Tensor, least: Tensor) -> Array:
        low, high = form.out.limits
        differences = x.data.astype(np.int64) - top.data
        steps = shift_away(form.arguments(differences) - logarithm.data, 22) + high
        return saturate(np.where(differences >= least.data, steps, low), form.out)

    sums = net.reduce(net.formula(summands, x, top, like=Tensor(np.int32)), (axis,), "sum", like=INT64)
    logarithm = net.formula(lambda sums: transcendental.logarithm(sums.data, 12, 5), sums)
    return net.formula(results, x, top, logarithm, net.formula(least_difference, logarithm), like=form.out)


def _sum_of_exponentials(net: Composer, arguments: Tensor, axis: int, in_any_order: bool) -> Tensor:
    """Of arguments that are at most 0. In fixed point, the order of the sum cannot show in a quantized result."""
    exponentials = net.formula(lambda arguments: elementary(exp)(arguments.data), arguments)
    if not in_any_order:
        return net.reduce(exponentials, (axis,), "sum")
    one = 2.0 ** (62 - arguments.shape[axis].bit_length())
    whole = net.formula(lambda each: each.data * one, exponentials, like=INT64)
    return net.formula(lambda sums: sums.data / one, net.reduce(whole, (axis,), "sum"), like=arguments)


@composite(along_axis, family="log_softmax", has_weights=False)
def log_softmax(
    net: Composer, x: Tensor, *, out: Tensor, rule: Rule, beta: float = 1.0, axis: int = -1
) -> list[Tensor]:
    if rule.in_fixed_point and are_narrow(x, out) and x.dtype.itemsize == out.dtype.itemsize == 1:
        form = Softmax8(x.scale * beta, out, rule)
        if (out.scale, out.zero_point) == (1 / 16, out.limits[1]) and form.gain * 2**26 > 1:
            return [_integer_log_softmax(net, form, x, axis)]
    real = Tensor(_precision(x, rule))
    values = x if x.has_type_of(real) else net.formula(dequantize, x, like=real)
    top = net.reduce(values, (axis,), "min" if beta < 0 else "max")
    arguments = net.formula(lambda values, top: (values.data - top.data) * beta, values, top)
    sums = _sum_of_exponentials(net, arguments, axis, in_any_order=not x.is_float)
    logarithm = net.formula(lambda sums: elementary(log)(sums.data), sums)
    return [net.formula(lambda a, b: quantize(a.data - b.data, out, rule=rule), arguments, logarithm, like=out)]
