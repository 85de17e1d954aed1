"""The operator families that a profile speaks of, with the methods and options that each one's definitions know."""

from dataclasses import dataclass

from goldnn.arithmetic.formulas import FixedPointBlend, Formula, WeightedSum
from goldnn.arithmetic.names import METHODS, Method
from goldnn.arithmetic.roundings import Coarse, FloatingPoint, Rounding


@dataclass(frozen=True)
class Family:
    roundings: type[Rounding] | None
    """The kind of rounding that it takes. A family that has no integer formula takes only float roundings."""
    formulas: tuple[Formula | type[Method], ...] = ()
    """Its own methods, or their classes where they have parameters."""
    options: tuple[str, ...] = ()
    """The fields of a `Rule` that only some families heed, and it does."""

    def admits(self, method: Method) -> bool:
        if method in self.formulas or type(method) in self.formulas:
            return True
        return self.roundings is not None and isinstance(method, self.roundings) and not isinstance(method, Coarse)

    @property
    def methods(self) -> dict[str, Method]:
        """Those that have a name of their own."""
        return {name: method for name, method in METHODS.items() if self.admits(method)}


_RAW = Formula.RAW
_INTERPOLATED = Formula.INTERPOLATED

CONTRACTION_FAMILIES = ("conv", "depthwise", "transpose_conv", "dense", "matmul")

FAMILIES: dict[str, Family] = {
    **dict.fromkeys(CONTRACTION_FAMILIES, Family(Rounding)),
    "dynamic_range": Family(None, (Formula.QUANTIZE_INPUTS, Formula.DEQUANTIZE_WEIGHTS)),
    "add": Family(Rounding, (WeightedSum,), ("aligns_by_shifts",)),
    "sub": Family(Rounding, (WeightedSum,), ("aligns_by_shifts", "negates_first")),
    "mul": Family(Rounding),
    "div": Family(Rounding, (Formula.FLOOR_DIVISION,)),
    "squared_difference": Family(Rounding, (), ("negates_first",)),
    "floor_div": Family(FloatingPoint, (_RAW,)),
    "equality": Family(Rounding, (_RAW,)),
    "order": Family(Rounding, (_RAW,)),
    "select": Family(FloatingPoint, (_RAW,)),
    "concat": Family(FloatingPoint, (_RAW, Formula.AFFINE)),
    "quantize": Family(FloatingPoint),
    "requantize": Family(Rounding, (Coarse,)),
    "cast": Family(None, (Formula.WRAPPING_CAST, Formula.SATURATING_CAST)),
    "relu": Family(Rounding, (_RAW,)),
    "relu6": Family(Rounding, (_RAW,)),
    "leaky_relu": Family(Rounding, (Coarse,), ("negates_first",)),
    "prelu": Family(Rounding),
    "logistic": Family(Rounding, (_INTERPOLATED,)),
    "tanh": Family(Rounding, (_INTERPOLATED,)),
    "hard_swish": Family(FloatingPoint, (Formula.HARD_SWISH_16,)),
    "elu": Family(FloatingPoint, (_INTERPOLATED,)),
    "neg": Family(FloatingPoint, (_RAW,)),
    "abs": Family(Rounding),
    "sqrt": Family(FloatingPoint, (_INTERPOLATED,)),
    "rsqrt": Family(Rounding, (_INTERPOLATED,)),
    "function": Family(FloatingPoint, (_INTERPOLATED,)),
    "softmax": Family(Rounding, (Formula.FLOAT_TABLE,), ("float32_tables",)),
    "log_softmax": Family(Rounding),
    "l2_normalize": Family(Rounding),
    "local_response": Family(FloatingPoint, (), ("open_window",)),
    "average_pool": Family(FloatingPoint, (_RAW,)),
    "mean": Family(Rounding, (_RAW, Formula.AFFINE)),
    "sum": Family(Rounding, (Formula.AFFINE,)),
    "prod": Family(Rounding),
    "resize": Family(FloatingPoint, (_RAW, FixedPointBlend)),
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
