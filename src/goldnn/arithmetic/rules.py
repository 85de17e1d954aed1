"""A rule names one way to round an operator's result. Rule names are a stored format."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic.fixed_point import Array
from goldnn.errors import InputError

FIXED_POINT_ROUNDINGS = {
    "two-step": "round the 31-bit product with ties upward, then the shift with ties away from zero (gemmlowp)",
    "two-step-up": "the same, but the shift's ties go upward too (ruy, Arm's SRSHL)",
    "one-step": "round the 31-bit product once, ties upward (TFLITE_SINGLE_ROUNDING)",
    "short": "round a 15-bit product once, ties upward",
}
FLOAT_ROUNDINGS = {
    "float64": "multiply in double, ties away from zero",
    "float64-offset-away": "multiply and add the zero point in double, then ties away from zero",
    "float32-away": "multiply in float32, ties away from zero",
    "float32-even": "multiply in float32, ties to even (XNNPACK)",
    "float32-truncate": "multiply in float32, then drop the fraction",
    "float32-offset-even": "multiply and add the zero point in float32, then ties to even",
    "float32-offset-away": "multiply and add the zero point in float32, then ties away from zero",
    "float32-offset-truncate": "multiply and add the zero point in float32, then drop the fraction",
}
ROUNDINGS = FIXED_POINT_ROUNDINGS | FLOAT_ROUNDINGS

MODIFIERS = {
    "product32": "the scales are multiplied in float32, and divided in double",
    "tensor-product32": "like product32, but only where the weights have a single scale",
    "scales32": "the scales are multiplied and divided in float32",
    "ratio32": "a ratio of just two scales is formed in float32",
    "reciprocal": "a real value is multiplied by 1 / scale, not divided by the scale",
    "tables32": "the tables of a 16-bit softmax are built in float32",
    "negated": "a subtrahend, or a value on a negative slope, is negated before it is rescaled, not after",
    "shifts": "int16 operands whose scales are powers of two are aligned by shifts, if the model allows it",
    "even-clamp": "a fused activation's bounds are rounded with their zero point added, ties to even",
    "peephole16": "an LSTM's peephole terms send ties upward in each whole group of 16 units, as on x86",
    "open-window": "a local response's window leaves out its last element",
    "finite": "an infinite float32 result becomes the largest finite one",
    "wrap": "a result outside the type's range wraps around instead of saturating",
}


@dataclass(frozen=True)
class Rule:
    """A rounding or a family's own formula, with modifiers: `two-step/product32`."""

    formula: str
    modifiers: frozenset[str] = frozenset()

    @staticmethod
    @cache
    def named(name: str) -> "Rule":
        formula, *modifiers = name.split("/")
        if unknown := set(modifiers) - set(MODIFIERS):
            raise InputError(
                f"the rule {name!r} has the unknown modifier {min(unknown)!r}", fix=f"use {', '.join(MODIFIERS)}"
            )
        return Rule(formula, frozenset(modifiers))

    def __str__(self) -> str:
        return "/".join([self.formula, *sorted(self.modifiers)])

    @property
    def in_float(self) -> bool:
        return self.formula in FLOAT_ROUNDINGS

    @property
    def in_fixed_point(self) -> bool:
        return self.formula in FIXED_POINT_ROUNDINGS

    @property
    def precision(self) -> type[np.floating]:
        """The type that a float rounding works in."""
        return np.float64 if self.formula.startswith("float64") else np.float32

    @property
    def wraps(self) -> bool:
        return "wrap" in self.modifiers

    def multiplier(self, a: ArrayLike, b: ArrayLike | None = None, *, over: ArrayLike) -> Array:
        """The real multiplier a * b / over, from float32 scales, in this rule's precision."""
        all_narrow = "scales32" in self.modifiers or (b is None and "ratio32" in self.modifiers)
        one_scale = b is not None and np.size(b) == 1
        narrow_product = "product32" in self.modifiers or ("tensor-product32" in self.modifiers and one_scale)
        quotient_type = np.float32 if all_narrow else np.float64
        product_type = np.float32 if all_narrow or narrow_product else np.float64
        product = np.asarray(a, product_type) * np.asarray(1 if b is None else b, product_type)
        return np.asarray(product.astype(quotient_type) / np.asarray(over, quotient_type), np.float64)
