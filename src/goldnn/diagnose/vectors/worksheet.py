"""Following an operator's definition step by step, and noting both its numbers and its formula.

Formulas are in exact arithmetic, with the functions that `manifest.NOTATION` lists.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from goldnn.arithmetic import Array, Rescale, Rule
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import Coarse, Constants, FixedPoint, FloatingPoint, Offset
from goldnn.diagnose.vectors.layer import WORD_BITS, Vector, numbered_axes
from goldnn.graph import Tensor
from goldnn.ops.values import NO_CLAMP, Clamp, centered, clamp_bounds, saturate


class Quantity(NamedTuple):
    """How a formula spells it, and its values."""

    text: str
    values: Array


ZERO = Quantity("0", np.array(0))


def rounded(text: str, mode: Mode, zero_point: Quantity = ZERO, when: Offset = Offset.AFTER) -> str:
    name = mode.name.lower()
    if zero_point is ZERO:
        return f"round({text}, {name})"
    if when is Offset.AFTER:
        return f"round({text}, {name}) + {zero_point.text}"
    return f"round({text} + {zero_point.text}, {name})"


def float_rounded(text: str, rounding: FloatingPoint, zero_point: Quantity) -> str:
    if excess := rounding.excess:
        return f"{rounded(f'float32({text} + ({zero_point.text} + {excess}))', rounding.mode)} - {excess}"
    if rounding.zero_point is Offset.BEFORE and zero_point is not ZERO:
        return rounded(f"{np.dtype(rounding.precision)}({text} + {zero_point.text})", rounding.mode)
    return rounded(text, rounding.mode, zero_point, rounding.zero_point)


def _fixed_rounded(product: str, shift: str, rounding: FixedPoint, zero_point: Quantity) -> str:
    if rounding.first is None:
        return rounded(f"{product} / 2^({rounding.bits} - {shift})", rounding.mode, zero_point, rounding.zero_point)
    high = f"{product} / 2^({rounding.bits} - max({shift}, 0))"
    rest = f"2^max(-{shift}, 0)"
    if rounding.zero_point is Offset.BEFORE and zero_point is not ZERO:
        once = rounded(f"{high} + {zero_point.text} * {rest}", rounding.first)
        return rounded(f"{once} / {rest}", rounding.mode)
    return rounded(f"{rounded(high, rounding.first)} / {rest}", rounding.mode, zero_point, rounding.zero_point)


class Worksheet:
    def __init__(self, out: Tensor, rule: Rule) -> None:
        self.out = out
        self.rule = rule
        self.axes: Sequence[str] = numbered_axes(out.rank)
        """Those of the result. An array with fewer has the last of them."""
        self.constant_shape: tuple[int, ...] = ()
        """Multipliers and shifts are repeated to fill it, so that a layer always has one for each channel."""
        self.arrays: dict[str, Vector] = {}
        self.geometry: dict[str, Any] = {}
        self.formula: list[str] = []
        self.output: Array | None = None
        """What the steps lead to."""

    def axes_of(self, values: Array) -> Sequence[str]:
        return self.axes[len(self.axes) - values.ndim :]

    def given(self, name: str, vector: Vector) -> Quantity:
        """An array that the formula reads."""
        self.arrays[name] = vector
        return Quantity(name, vector.values)

    def let(self, name: str, value: Quantity) -> Quantity:
        """A line of the formula."""
        self.formula.append(f"{name} = {value.text}")
        return Quantity(name, value.values)

    def keep(self, name: str, value: Quantity, bits: int = WORD_BITS) -> Quantity:
        """A line of the formula whose whole numbers are written too."""
        vector = Vector.integers(value.values, self.axes_of(value.values), bits)
        self.arrays[name] = vector
        return self.let(name, Quantity(value.text, vector.values.astype(np.int64)))

    def operand(self, name: str, x: Tensor, axes: Sequence[str] = ()) -> Quantity:
        """The stored values less their zero point."""
        self.given(name, Vector.of(x, axes or self.axes_of(x.data)))
        zero_point = self.zero_point(name, x)
        return Quantity(f"({name} - {zero_point.text})", centered(x, np.int64))

    def zero_point(self, name: str, x: Tensor) -> Quantity:
        return self.given(f"{name}_zero_point", Vector.like(x, x.zero_point))

    def output_zero_point(self) -> Quantity:
        return self.zero_point("output", self.out)

    # What a `Rounding` does. A `prefix` tells apart the multipliers of a layer that has several.

    def rescaled(self, x: Quantity, rescale: Rescale, zero_point: Quantity = ZERO, prefix: str = "") -> Quantity:
        rounding = rescale.rule.rounding
        multiplier = f"{prefix}multiplier"
        shift = f"{prefix}shift"
        if isinstance(rounding, Coarse):
            rounding = FixedPoint(Mode.UP, bits=rounding.fraction_bits)
        if isinstance(rounding, FixedPoint):
            self._give_fixed_point(multiplier, shift, rescale.constants, rounding.bits)
            text = _fixed_rounded(f"{x.text} * {multiplier}", shift, rounding, zero_point)
        elif isinstance(rounding, FloatingPoint):
            self.give_constant(multiplier, rescale.constants[0])
            real = np.dtype(rounding.precision)
            text = float_rounded(f"{real}({real}({x.text}) * {multiplier})", rounding, zero_point)
        else:
            self.give_constant(multiplier, rescale.constants[0])
            text = f"registered({x.text}, {multiplier}, {zero_point.text})"
        return Quantity(text, np.asarray(rescale(rescale.widened(x.values), int(zero_point.values))))

    def scaled(self, x: Quantity, real: Array | float, zero_point: Quantity = ZERO, prefix: str = "") -> Quantity:
        return self.rescaled(x, Rescale.by(real, self.rule), zero_point, prefix)

    def shifted(self, x: Quantity, bits: int, zero_point: Quantity) -> Quantity:
        rounding = self.rule.rounding
        if not isinstance(rounding, FixedPoint):
            return self.scaled(x, 2.0**-bits, zero_point)
        self.give_constant("fraction_bits", np.array(bits, np.int8))
        text = rounded(f"{x.text} / 2^fraction_bits", rounding.mode, zero_point, rounding.zero_point)
        return Quantity(text, rounding.shifted(x.values, bits, int(zero_point.values)))

    def divided(self, x: Quantity, ratio: float, divisor: Quantity, zero_point: Quantity) -> Quantity:
        rounding = self.rule.rounding
        if not isinstance(rounding, FixedPoint | FloatingPoint):
            return self.scaled(x, ratio / divisor.values, zero_point)
        values = rounding.divided(x.values, ratio, divisor.values, int(zero_point.values))
        if isinstance(rounding, FixedPoint):
            if ratio == 1:
                quotient = f"{x.text} / {divisor.text}"
                return Quantity(rounded(quotient, rounding.mode, zero_point, rounding.zero_point), values)
            rounding = rounding.for_division
        real = np.dtype(rounding.precision)
        self.give_constant("multiplier", rounding.constants(ratio)[0])
        quotient = f"{real}({real}({real}({x.text}) * multiplier) / {real}({divisor.text}))"
        return Quantity(float_rounded(quotient, rounding, zero_point), values)

    def give_constant(self, name: str, values: Array) -> Quantity:
        values = self._spread(values)
        return self.given(name, Vector.typed(values, self.axes_of(values)))

    def _give_fixed_point(self, multiplier: str, shift: str, constants: Constants, bits: int) -> None:
        mantissas, right_shifts = map(self._spread, constants[:2])
        width = max(bits, int(mantissas.max(initial=0)).bit_length())
        # The C and NumPy types stay signed, since a product with an unsigned one would lose the accumulator's sign.
        self.given(multiplier, Vector(Vector.integers(mantissas).values, width, False, self.axes_of(mantissas)))
        self.give_constant(shift, np.asarray(bits - right_shifts, np.int8))

    def _spread(self, values: Array) -> Array:
        return np.array(np.broadcast_to(values, self.constant_shape)) if self.constant_shape else np.asarray(values)

    # The way through floats.

    def dequantized(self, steps: Quantity, name: str, x: Tensor) -> Quantity:
        scale = self.give_constant(f"{name}_scale", np.array(x.scale, np.float32))
        text = f"float32(float32({steps.text}) * {scale.text})"
        return Quantity(text, steps.values.astype(np.float32) * scale.values)

    def quantized(self, x: Quantity) -> Quantity:
        rounding = self.rule.float_rounding
        real = np.dtype(rounding.precision)
        scale = np.array(self.out.scale, real)
        if self.rule.by_reciprocal:
            factor = self.give_constant("multiplier", 1 / scale)
            steps = Quantity(f"{real}({x.text} * {factor.text})", x.values * factor.values)
        else:
            divisor = self.give_constant("output_scale", scale)
            steps = Quantity(f"{real}({x.text} / {divisor.text})", x.values / divisor.values)
        text = float_rounded(steps.text, rounding, self.output_zero_point())
        return Quantity(text, rounding.to_int32(steps.values, self.out.zero_point))

    def finish(self, result: Quantity, clamp: Clamp = NO_CLAMP, *, by_rule: bool = True) -> None:
        """From whole numbers with their zero point to the output. Some formulas clamp alike under every rule."""
        rule = self.rule if by_rule else None
        wraps = by_rule and self.rule.wraps
        low, high = self.out.limits if wraps else clamp_bounds(self.out, clamp, rule)
        self.given("clamp_min", Vector.like(self.out, low))
        self.given("clamp_max", Vector.like(self.out, high))
        self.let("result", result)
        if wraps:
            self.formula.append("output = clamp_min + mod(result - clamp_min, clamp_max - clamp_min + 1)")
        else:
            self.formula.append("output = min(max(result, clamp_min), clamp_max)")
        self.given("output", Vector.of(self.out, self.axes))
        self.output = saturate(np.asarray(result.values), self.out, clamp, rule)
