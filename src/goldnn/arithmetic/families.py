"""The operator families that a profile speaks of, with the methods and options that each one's definitions know."""

from dataclasses import dataclass

import numpy as np

from goldnn.arithmetic.formulas import FixedPointBlend, Formula
from goldnn.arithmetic.names import ABBREVIATIONS, METHODS, REGISTERED, Method
from goldnn.arithmetic.roundings import Coarse, FixedPoint, FloatingPoint, Offset, Rounding, Shift
from goldnn.arithmetic.rules import Rule

FLOAT_SWITCHES = ("running_sum", "dequantizes", "fused", "in_order", "rational")
"""The fields of a `Rule` that change a family's formula in floats, and go with no other."""


@dataclass(frozen=True)
class Family:
    roundings: type[Rounding] | None
    """The kind of rounding that it takes. A family that has no integer formula takes only float roundings."""
    formulas: tuple[Formula | type[Method], ...] = ()
    """Its own methods, or their classes where they have parameters."""
    options: tuple[str, ...] = ()
    """The fields of a `Rule` that only some families heed, and it does."""

    def admits(self, rule: Rule) -> bool:
        """Whether it has the rule's method."""
        method = rule.method
        if any(getattr(rule, switch) for switch in FLOAT_SWITCHES) and (rule.parts or not rule.in_float):
            return False
        fusible = FloatingPoint(np.float32, rule.float_rounding.mode, Offset.BEFORE)
        if rule.fused and (method != fusible or rule.running_sum or rule.dequantizes):
            return False
        if method in self.formulas or type(method) in self.formulas:
            return not rule.parts
        if rule.average and rule.average.dequantized and not rule.in_float:
            return False
        if rule.simd or rule.splat:
            # Where there is an integer formula, the vector loop is a variant of that.
            vectorized = FixedPoint if self.roundings is Rounding else FloatingPoint
            return isinstance(method, vectorized) and rule.simd is not None and not (rule.weights or rule.average)
        # A rule's parts bring an integer formula with them.
        kind = Rounding if rule.parts else self.roundings
        return kind is not None and isinstance(method, kind) and not isinstance(method, Coarse)

    def lacks(self, rule: Rule) -> list[str]:
        """The parts of the rule that its definitions would ignore."""
        lacking = sorted(rule.parts - set(self.options))
        if rule.fallback and (option := "only" if rule.only else "fallback") not in self.options:
            lacking.append(option)
        unheeded = (switch for switch in (*FLOAT_SWITCHES, "swapped") if switch not in self.options)
        lacking += [switch.replace("_", " ") for switch in unheeded if getattr(rule, switch)]
        shares_shift = isinstance(rule.method, FixedPoint) and rule.method.shift is Shift.SHARED
        return [*lacking, "shared shift"] if shares_shift and "accumulator" not in self.options else lacking

    @property
    def named_rules(self) -> dict[str, Rule]:
        """Those that one word names."""
        rules = {name: Rule.named(name) for name in (*METHODS, *ABBREVIATIONS, *REGISTERED)}
        return {name: rule for name, rule in rules.items() if self.admits(rule) and not self.lacks(rule)}


_RAW = Formula.RAW
_INTERPOLATED = Formula.INTERPOLATED
_OF_SUMS = ("weights", "simd", "splat", "only", "fallback", "aligns_by_shifts", "running_sum")
_OF_CONTRACTIONS = ("accumulator", "simd", "fallback", "reference_groups")

CONTRACTION_FAMILIES = ("conv", "depthwise", "transpose_conv", "dense", "matmul")

FAMILIES: dict[str, Family] = {
    **dict.fromkeys(CONTRACTION_FAMILIES, Family(Rounding, (), _OF_CONTRACTIONS)),
    **dict.fromkeys(("conv", "depthwise", "dense"), Family(Rounding, (), (*_OF_CONTRACTIONS, "only"))),
    "dynamic_range": Family(None, (Formula.QUANTIZE_INPUTS, Formula.DEQUANTIZE_WEIGHTS)),
    "add": Family(Rounding, (Formula.AFFINE,), (*_OF_SUMS, "fused", "swapped")),
    "sub": Family(Rounding, (), (*_OF_SUMS, "negates_first")),
    "mul": Family(Rounding, (), ("dequantizes", "fused")),
    "div": Family(Rounding, (Formula.FLOOR_DIVISION,)),
    "squared_difference": Family(Rounding, (), ("negates_first",)),
    "floor_div": Family(FloatingPoint, (_RAW,)),
    "equality": Family(Rounding, (_RAW,)),
    "order": Family(Rounding, (_RAW,)),
    "select": Family(FloatingPoint, (_RAW,)),
    "concat": Family(FloatingPoint, (_RAW, Formula.AFFINE)),
    "quantize": Family(FloatingPoint, (), ("simd",)),
    "requantize": Family(Rounding, (Coarse,), ("simd", "dequantizes")),
    "cast": Family(None, (Formula.WRAPPING_CAST, Formula.SATURATING_CAST)),
    "relu": Family(Rounding, (_RAW,)),
    "relu6": Family(Rounding, (_RAW,)),
    "leaky_relu": Family(Rounding, (Coarse,), ("negates_first",)),
    "prelu": Family(Rounding),
    "logistic": Family(Rounding, (_INTERPOLATED,), ("rational",)),
    "tanh": Family(Rounding, (_INTERPOLATED,), ("rational",)),
    "hard_swish": Family(FloatingPoint, (Formula.HARD_SWISH_16,)),
    "elu": Family(FloatingPoint, (_INTERPOLATED,)),
    "neg": Family(FloatingPoint, (_RAW,)),
    "abs": Family(Rounding),
    "sqrt": Family(FloatingPoint, (_INTERPOLATED,)),
    "rsqrt": Family(Rounding, (_INTERPOLATED,)),
    "function": Family(FloatingPoint, (_INTERPOLATED,)),
    "softmax": Family(Rounding, (Formula.FLOAT_TABLE, Formula.SCALED_TABLE), ("float32_tables",)),
    "log_softmax": Family(Rounding),
    "l2_normalize": Family(Rounding),
    "local_response": Family(FloatingPoint, (), ("open_window",)),
    "average_pool": Family(FloatingPoint, (_RAW,), ("average", "only", "in_order")),
    "mean": Family(Rounding, (_RAW, Formula.AFFINE), ("average", "simd", "global_pool", "only", "dequantizes")),
    "sum": Family(Rounding, (Formula.AFFINE,)),
    "prod": Family(Rounding),
    "resize": Family(FloatingPoint, (_RAW, FixedPointBlend), ("joint_weights",)),
    "lstm": Family(Rounding, (Formula.MICRO_LSTM,), ("vector_peepholes",)),
    "svdf": Family(Rounding),
}

ELEMENT_TYPES = (
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (4, 8, 16, 32, 64)),
    *("float16", "float32", "float64", "bool"),
)
VARIANTS = ("bias64", "no-bias", "weights4", "retype", "symmetric", "per-channel")


def family_of(key: str) -> str:
    """The family in a profile's key, such as `conv.int8.per-channel`."""
    return key.partition(".")[0]
