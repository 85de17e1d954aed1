"""The integer LSTM cell. Gates are int16 with 12 bits of fraction before their activation, and 15 after it.

tflite-micro has a cell of its own, the rule `micro`. It reads sigmoid and tanh from an interpolated table where LiteRT
computes them in 16-bit fixed point, rounds the cell's two products twice, and saturates a gate's recurrent term before
adding it.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Literal, TypeAlias

import numpy as np

from goldnn.arithmetic import Array, Formula, Rescale, Rule, tables, transcendental
from goldnn.arithmetic.fixed_point import clip_to, divide_toward_zero, high_product, shift_away
from goldnn.arithmetic.lookup import look_up
from goldnn.arithmetic.roundings import SHORT, TWO_STEP, TWO_STEP_UP
from goldnn.arithmetic.scales import ScalePrecision
from goldnn.errors import UnsupportedError, require
from goldnn.graph import ElementType, Quantization, Tensor
from goldnn.ops.composition import INT64, Composer
from goldnn.ops.recurrent.lstm_operands import GATE_NAMES, Gate, LstmOperands
from goldnn.ops.registry import operator
from goldnn.ops.shapes import broadcast, like_first
from goldnn.ops.values import saturate

Curve: TypeAlias = Literal["sigmoid", "tanh"]

GATE_BITS = 12
_VARIANCE_FLOOR = 10_000
"""Times the scale of a layer normalization's gains, it stands in for a variance of 0."""
_TWO_STEP = Rule(TWO_STEP)
_PEEPHOLE_LANES = 16


def fixed_point(fraction_bits: int, dtype: type[np.integer] = np.int16) -> Tensor:
    return Tensor(np.dtype(dtype), None, Quantization(2.0**-fraction_bits))


def fraction_bits(x: Tensor) -> int:
    return -round(math.log2(x.scale))


@cache
def _curve_table(curve: Curve, bits: int, interpolated: bool) -> Array:
    x = np.arange(-(2**15), 2**15)
    if interpolated:  # the table's argument is 3x, with 12 bits of fraction
        interpolate = tables.interpolated_logistic if curve == "sigmoid" else tables.interpolated_tanh
        return interpolate(x, 3 << max(GATE_BITS - bits, 0), max(bits - GATE_BITS, 0)).astype(np.int16)
    compute = transcendental.logistic if curve == "sigmoid" else transcendental.tanh
    return compute(x, 15 - bits, bits=15).astype(np.int16)


def squash(x: Array, curve: Curve, bits: int, interpolated: bool = False) -> Array:
    """The curve at int16 values with `bits` of fraction, with 15 bits of fraction."""
    return look_up(x.astype(np.int32) + 2**15, _curve_table(curve, bits, interpolated)).astype(np.int32)


def _saturated_sum(first: Tensor, *others: Tensor) -> Array:
    total = first.data.astype(np.int32)
    for term in others:
        # A term past 17 bits decides the sum alone, and must not overflow it.
        total = clip_to(total + np.clip(term.data.astype(np.int32), -(2**16), 2**16), 15)
    return total


@operator(broadcast, elementwise=True)
def lstm_gate(*terms: Tensor, curve: Curve | None, interpolated: bool = False) -> Array:
    """Add the terms one by one, saturating to int16, and apply the curve."""
    total = _saturated_sum(*terms)
    return (squash(total, curve, GATE_BITS, interpolated) if curve else total).astype(np.int16)


@operator(broadcast, family="lstm", elementwise=True)
def lstm_peep(cell: Tensor, weights: Tensor, upward: Tensor, *, out: Tensor, rule: Rule) -> Array:
    """cell * weights. In the units that `upward` marks, ties go upward whatever the rule."""
    multiplier = rule.multiplier(cell.scale, weights.scale, over=out.scale)
    product = cell.data.astype(np.int32) * weights.data
    marked, others = (Rescale.by(multiplier, each)(product) for each in (Rule(TWO_STEP_UP), rule))
    return saturate(np.where(upward.data, marked, others), out)


@operator(broadcast, elementwise=True)
def lstm_remember(
    cell: Tensor, forget: Tensor, candidate: Tensor, admit: Tensor | None = None, *, bound: int, rounds_twice: bool
) -> Array:
    """forget * cell + admit * candidate, within the bound unless that is 0."""

    def product(a: Array, b: Tensor, shift: int) -> Array:
        whole = a.astype(np.int32) * b.data.astype(np.int32)
        if rounds_twice:
            return shift_away(high_product(whole, 1, bits=1), shift - 1)
        return shift_away(whole, shift)

    admitted = admit.data if admit else 2**15 - 1 - forget.data
    total = product(forget.data, cell, 15) + product(admitted, candidate, 30 - fraction_bits(cell))
    return (np.clip(total, -bound, bound) if bound else clip_to(total, 15)).astype(np.int16)


@operator(broadcast, family="lstm", elementwise=True)
def lstm_emit(cell: Tensor, gate: Tensor, *, out: Tensor, rule: Rule, interpolated: bool) -> Array:
    """gate * tanh(cell)"""
    product = gate.data.astype(np.int32) * squash(cell.data, "tanh", fraction_bits(cell), interpolated)
    return saturate(Rescale.by(rule.multiplier(2.0**-30, over=out.scale), rule)(product, out.zero_point), out)


# Layer normalization of each row. The mean, the standardized values and the bias have 10 bits of fraction.


@operator(like_first, elementwise=True)
def lstm_mean(total: Tensor, *, count: int) -> Array:
    return divide_toward_zero(total.data << 10, count)


@operator(broadcast, elementwise=True)
def lstm_inverse_deviation(mean: Tensor, squares: Tensor, *, count: int, floor: int, gives_exponent: bool) -> Array:
    """Its mantissa, or its exponent."""
    variance = divide_toward_zero(squares.data * (2**20 // count) - mean.data * mean.data, 2**20)
    mantissa, exponent = transcendental.inverse_sqrt(np.where(variance < 1, floor, variance))
    return exponent if gives_exponent else mantissa


@operator(broadcast, family="lstm", elementwise=True)
def lstm_normalize(
    x: Tensor,
    mean: Tensor,
    mantissa: Tensor,
    exponent: Tensor,
    gains: Tensor,
    bias: Tensor | None = None,
    *,
    rule: Rule,
) -> Array:
    centered = (x.data.astype(np.int64) << 10) - mean.data
    standard = Rescale.exactly(mantissa.data, exponent.data, rule)(centered).astype(np.int64)
    scaled = shift_away(standard * gains.data + (bias.data if bias else 0), 10)
    return clip_to(Rescale.by(gains.scale * 2**GATE_BITS, rule)(scaled), 15).astype(np.int16)


def _normalized(net: Composer, x: Tensor, gains: Tensor, bias: Tensor | None, rule: Rule) -> Tensor:
    count = x.shape[1]
    values = net.apply("cast", x, like=INT64)
    total = net.reduce(values, (1,), "sum")
    squares = net.reduce(net.apply("mul", values, values), (1,), "sum")
    mean = net.apply("lstm_mean", total, count=count)
    floor = max(1, int(_VARIANCE_FLOOR * np.float32(gains.scale)))
    inverse_deviation = (
        net.apply("lstm_inverse_deviation", mean, squares, count=count, floor=floor, gives_exponent=gives_exponent)
        for gives_exponent in (False, True)
    )
    return net.apply("lstm_normalize", x, mean, *inverse_deviation, gains, bias, rule=rule)


def check_integer_operands(layer: LstmOperands, gate_scales: tuple[float, ...] | None) -> None:
    x = layer.x
    hidden = layer.hidden
    cell = layer.cell
    if layer.aux or x.dtype.name not in ("int8", "int16") or not x.is_quantized:
        raise UnsupportedError("an integer LSTM takes one input, of quantized int8 or int16")
    require(hidden and hidden.is_quantized and hidden.dtype == x.dtype, f"the output state must be quantized {x.dtype}")
    require(cell and cell.is_quantized and cell.dtype == np.int16, "the cell state must be quantized int16")
    assert cell is not None
    require(
        9 <= fraction_bits(cell) <= 15 and abs(math.log2(cell.scale) + fraction_bits(cell)) < 1e-3,
        f"the cell state's scale {cell.scale:g} is not a power of two from 2^-15 to 2^-9",
    )
    for gate in layer.gates.values():
        for weights in filter(None, (gate.weights, gate.recurrent, gate.peephole, gate.norm, layer.projection)):
            require(weights.is_quantized and weights.scale > 0, f"{weights.label} is {weights}, with no scale")
        for bias in filter(None, (gate.bias, layer.projection_bias)):
            require(np.can_cast(bias.dtype, np.int64), f"the bias {bias.label} cannot be {bias.type_name}")
        if gate.norm:
            require(gate.norm.scale * _VARIANCE_FLOOR < 2**31, f"the {gate.name} gate's layer norm scale is too large")
            scale = gate_scales[GATE_NAMES.index(gate.name)] if gate_scales else 0
            require(scale > 0, f"the {gate.name} gate has no scale for the input of its layer normalization")


@dataclass(frozen=True)
class IntegerCell:
    net: Composer
    layer: LstmOperands
    state: Tensor
    rule: Rule
    cell_clip: float
    projection_clip: float
    gate_scales: tuple[float, ...] | None
    unprojected: Quantization | None

    @property
    def _is_micro(self) -> bool:
        return self.rule.method is Formula.MICRO_LSTM

    @property
    def _rounding(self) -> Rule:
        return _TWO_STEP if self._is_micro else self.rule

    def _linear(self, x: Tensor, weights: Tensor, bias: Tensor | None, like: Tensor) -> Tensor:
        rule = self.rule
        if self._is_micro:
            rounding = SHORT if self.state.dtype == np.int16 else TWO_STEP
            rule = Rule(rounding, scales=ScalePrecision.PRODUCT)
        return self.net.apply("dense", x, weights, bias, like=like, rule=rule)

    def _sum_type(self, gate: Gate, dtype: type[np.integer]) -> Tensor:
        if gate.norm and self.gate_scales:
            return Tensor(np.dtype(dtype), None, Quantization(self.gate_scales[GATE_NAMES.index(gate.name)]))
        return fixed_point(GATE_BITS, dtype)

    def drive(self, gate: Gate, x: Tensor, aux: Tensor | None) -> Tensor:
        return self._linear(x, gate.weights, None if gate.norm else gate.bias, self._sum_type(gate, np.int16))

    def gate(self, gate: Gate, driven: Tensor, hidden: Tensor, cell: Tensor) -> Tensor:
        apply = self.net.apply
        term_type = self._sum_type(gate, np.int16 if self._is_micro else np.int32)
        terms = [driven, self._linear(hidden, gate.recurrent, None, term_type)]
        if gate.peephole:
            units = self.layer.units
            vectorized = units - units % _PEEPHOLE_LANES if self.rule.vector_peepholes else 0
            upward = Tensor.constant(np.arange(units) < vectorized)
            terms.append(apply("lstm_peep", cell, gate.peephole, upward, like=term_type, rule=self._rounding))
        if gate.norm:
            total = apply("lstm_gate", *terms, curve=None)
            terms = [_normalized(self.net, total, gate.norm, gate.bias, self._rounding)]
        curve = "tanh" if gate.name == "cell" else "sigmoid"
        return apply("lstm_gate", *terms, like=fixed_point(15), curve=curve, interpolated=self._is_micro)

    def _as_state(self, x: Tensor) -> Tensor:
        """The next step reads the stored output by the state's quantization, whatever it was rounded to."""
        return x if x.quantization == self.state.quantization else self.net.apply("identity", x, like=self.state)

    def remember(self, cell: Tensor, forget: Tensor, candidate: Tensor, admit: Tensor | None) -> Tensor:
        gates = filter(None, (forget, candidate, admit))
        return self.net.apply(
            "lstm_remember", cell, *gates, bound=_steps(self.cell_clip, cell), rounds_twice=self._is_micro
        )

    def emit(self, cell: Tensor, gate: Tensor) -> Tensor:
        layer = self.layer
        quantization = self.unprojected or self.state.quantization
        assert quantization is not None
        if layer.projection:  # the references subtract this zero point, and add it back in the projection
            quantization = Quantization(quantization.scale, -quantization.zero_point)
        elif self._is_micro:
            quantization = self.state.quantization
        like = Tensor(self.state.dtype, None, quantization)
        if like.dtype == np.int8 and like.zero_point == 128:  # the values fit in int8, but their zero point does not
            like = Tensor(ElementType(np.dtype(np.int16), bits=8), None, quantization)
        hidden = self.net.apply("lstm_emit", cell, gate, like=like, rule=self._rounding, interpolated=self._is_micro)
        if not layer.projection:
            return self._as_state(hidden)
        projected = self._linear(hidden, layer.projection, layer.projection_bias, self.state)
        if bound := _steps(self.projection_clip, projected):
            return self.net.apply("lstm_clip", projected, bound=bound)
        return projected


def _steps(clip: float, x: Tensor) -> int:
    """A clip in whole steps of `x`, rounded down."""
    return int(np.minimum(np.float32(clip) / np.float32(x.scale), x.limits[1])) if clip > 0 else 0


@operator(like_first, elementwise=True)
def lstm_clip(x: Tensor, *, bound: int) -> Array:
    """The references clip a projection around the stored value 0, and not around its zero point."""
    return np.clip(x.data, -bound, bound)
