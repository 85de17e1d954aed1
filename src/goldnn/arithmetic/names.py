"""The names of rules, which are a stored format. No other module looks at how they are spelled.

A name is a method followed by any modifiers: `two-step/product32`.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from goldnn.arithmetic.formulas import FixedPointBlend, Formula, WeightedSum
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import NEAREST, ONE_STEP, SHORT, TWO_STEP, TWO_STEP_UP, Coarse, FloatingPoint, Rounding
from goldnn.arithmetic.scales import ScalePrecision
from goldnn.errors import InputError

Method: TypeAlias = Rounding | Formula | WeightedSum | FixedPointBlend

METHODS: dict[str, Method] = {
    "two-step": TWO_STEP,
    "two-step-up": TWO_STEP_UP,
    "one-step": ONE_STEP,
    "short": SHORT,
    "float64": FloatingPoint(np.float64, Mode.AWAY),
    "float64-offset-away": FloatingPoint(np.float64, Mode.AWAY, zero_point_first=True),
    "float32-away": NEAREST,
    "float32-even": FloatingPoint(np.float32, Mode.EVEN),
    "float32-truncate": FloatingPoint(np.float32, Mode.TRUNCATE),
    "float32-offset-even": FloatingPoint(np.float32, Mode.EVEN, zero_point_first=True),
    "float32-offset-away": FloatingPoint(np.float32, Mode.AWAY, zero_point_first=True),
    "float32-offset-truncate": FloatingPoint(np.float32, Mode.TRUNCATE, zero_point_first=True),
    "coarse": Coarse(fraction_bits=8),
    "raw": Formula.RAW,
    "affine": Formula.AFFINE,
    "interpolated": Formula.INTERPOLATED,
    "floor": Formula.FLOOR_DIVISION,
    "wrap": Formula.WRAPPING_CAST,
    "saturate": Formula.SATURATING_CAST,
    "fixed16": Formula.HARD_SWISH_16,
    "float-table": Formula.FLOAT_TABLE,
    "micro": Formula.MICRO_LSTM,
    "quantize-inputs": Formula.QUANTIZE_INPUTS,
    "dequantize-weights": Formula.DEQUANTIZE_WEIGHTS,
    "weighted": WeightedSum(21, Mode.UP),
    "fixed10-away": FixedPointBlend(10, Mode.AWAY),
    "fixed10-up": FixedPointBlend(10, Mode.UP),
    "fixed11-up": FixedPointBlend(11, Mode.UP),
}

_SCALE_PRECISIONS = {
    "product32": ScalePrecision.PRODUCT,
    "tensor-product32": ScalePrecision.PER_TENSOR_PRODUCT,
    "scales32": ScalePrecision.ALL,
    "ratio32": ScalePrecision.RATIO,
}
_SWITCHES = {
    "reciprocal": "by_reciprocal",
    "negated": "negates_first",
    "shifts": "aligns_by_shifts",
    "tables32": "float32_tables",
    "even-clamp": "even_clamp",
    "peephole16": "vector_peepholes",
    "open-window": "open_window",
    "finite": "finite",
    "wrap": "wraps",
}
"""The field of `Rule` that each modifier turns on."""

MODIFIERS = (*_SCALE_PRECISIONS, *_SWITCHES)


class UnknownMethod(InputError):
    def __init__(self, word: object, fix: str = "") -> None:
        super().__init__(f"there is no rule {word!r}", fix)
        self.word = word


def parse(name: object) -> dict[str, Any]:
    """The fields of the `Rule` with this name."""
    if not isinstance(name, str):
        raise UnknownMethod(name)
    method, *modifiers = name.split("/")
    if unknown := set(modifiers) - set(MODIFIERS):
        raise InputError(
            f"the rule {name!r} has the unknown modifier {min(unknown)!r}", fix=f"use {', '.join(MODIFIERS)}"
        )
    if method not in METHODS:
        raise UnknownMethod(method)
    scales = ScalePrecision.DOUBLE
    for modifier in _SCALE_PRECISIONS.keys() & modifiers:
        scales |= _SCALE_PRECISIONS[modifier]
    switches = {field: modifier in modifiers for modifier, field in _SWITCHES.items()}
    return {"method": METHODS[method], "scales": scales, **switches}


def method_name(method: Method) -> str:
    return next(name for name, known in METHODS.items() if known == method)


def spell(fields: Mapping[str, Any]) -> str:
    """The name of the `Rule` with these fields."""
    modifiers = [modifier for modifier, step in _SCALE_PRECISIONS.items() if step in fields["scales"]]
    modifiers += [modifier for modifier, field in _SWITCHES.items() if fields[field]]
    return "/".join([method_name(fields["method"]), *sorted(modifiers)])
