"""A rule is one way to compute an operator's integers: a method, and the details in which runtimes differ."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic import names
from goldnn.arithmetic.accumulator import Accumulator
from goldnn.arithmetic.averages import Average
from goldnn.arithmetic.fixed_point import Array
from goldnn.arithmetic.folds import Folds
from goldnn.arithmetic.formulas import Formula
from goldnn.arithmetic.knots import Knots
from goldnn.arithmetic.limits import Extent, Limits
from goldnn.arithmetic.roundings import NEAREST, ONE_STEP, FixedPoint, FloatingPoint, Registered, Rounding
from goldnn.arithmetic.scales import ScalePrecision
from goldnn.arithmetic.simd import Simd
from goldnn.arithmetic.weights import Weights

_EXACT_SUMS = Accumulator()
_BESIDE_FORMULA = {"only", "knots"}
_SWITCHES_IN_WORDS = {
    "by_reciprocal": "it multiplies by 1 / scale",
    "even_clamp": "an activation's bounds are rounded with ties to even",
    "wraps": "results wrap around",
    "negates_first": "it negates before it rescales",
    "reference_groups": "a convolution of several groups rounds by two-step",
    "global_pool": "a global pool rescales the sum of stored values, and rounds the input's zero point by itself",
    "joint_weights": "a corner's two weights are multiplied first",
    "running_sum": "each operand is multiplied by its scale over the result's, and added to the zero point in turn",
    "dequantizes": "it dequantizes, computes and quantizes",
    "fused": "a product and the sum after it are rounded once",
    "swapped": "the operands change places",
    "in_order": "the cells are dequantized, and summed row by row in float32",
    "rational": "the function is a quotient of polynomials in float32",
}


@dataclass(frozen=True, repr=False)
class Rule:
    method: names.Method
    """A rounding, or a formula of the family's own."""
    _: KW_ONLY

    # For any family.
    scales: ScalePrecision = ScalePrecision.DOUBLE
    by_reciprocal: bool = False
    """A real value is multiplied by 1 / scale, not divided by the scale."""
    even_clamp: bool = False
    """A fused activation's bounds are rounded with their zero point added, ties to even."""
    knots: Knots | None = None
    """An 8-bit ReLU6 or ReLU1 comes from a piecewise linear table."""
    finite: bool = False
    """An infinite float32 result becomes the largest finite one."""
    wraps: bool = False
    """A result outside the type's range wraps around instead of saturating."""
    folds: Folds = Folds.ALWAYS
    """Which groups it applies to. The others run in floats. Where there are fallbacks, it speaks for them too."""

    # For the families that list them as their options.
    accumulator: Accumulator = _EXACT_SUMS
    weights: Weights | None = None
    average: Average | None = None
    simd: Simd | None = None
    splat: Simd | None = None
    """It takes the place of `simd` where one operand of a sum is a single value throughout the inner loop."""
    only: Limits | None = None
    fallback: "Rule | None" = None
    """The rule of what is outside those limits. Without any, that of the layers and sums which a delegate declines."""
    running_sum: bool = False
    """A sum in floats starts at the result's zero point, and adds each operand times its own ratio of scales."""
    dequantizes: bool = False
    """It goes through real numbers even where a single rescaling would do."""
    fused: bool = False
    """A product and the sum after it are rounded once: a `mul` with its zero point, or an `add`'s first operand."""
    swapped: bool = False
    """The operands of an `add` change places."""
    in_order: bool = False
    """A pool dequantizes its cells, and adds them row by row in float32."""
    rational: bool = False
    """An S-shaped function of float32 is a quotient of polynomials."""
    reference_groups: bool = False
    """A convolution of several groups is left to the reference's kernel, and so rounds by `two-step`."""
    global_pool: bool = False
    """A mean over an image's height and width that keeps its axes has a kernel of its own, and `simd` is that one's."""
    joint_weights: bool = False
    """A bilinear resize multiplies each corner's two weights first, and sums the corners row by row."""
    negates_first: bool = False
    """A subtrahend, or a value on a negative slope, is negated before it is rescaled, not after."""
    aligns_by_shifts: bool = False
    """int16 terms whose scales are powers of two are aligned by shifts, if the model allows it."""
    float32_tables: bool = False
    """The tables of a 16-bit softmax are built in float32."""
    vector_peepholes: bool = False
    """An LSTM's peephole terms send ties upward in each whole group of 16 units, as x86's vector code does."""
    open_window: bool = False
    """A local response's window leaves out its last element."""

    @staticmethod
    def named(name: str) -> "Rule":
        fields = names.parse(name)
        fallback = fields.pop("fallback")
        return Rule(**fields, fallback=None if fallback is None else Rule.named(fallback))

    def __str__(self) -> str:
        return names.spell(vars(self))

    def __repr__(self) -> str:
        return f"Rule.named({str(self)!r})"

    @property
    def parts(self) -> set[str]:
        """Which of its options with parameters are in use, of those that change a family's formula."""
        return {name for name in names.PARTS.keys() - _BESIDE_FORMULA if getattr(self, name) not in (None, _EXACT_SUMS)}

    def in_words(self) -> str:
        parts = (part for part in (self.weights, self.average) if part is not None)
        clauses = [clause for part in parts for clause in part.in_words()]
        is_rounding = isinstance(self.method, Rounding)
        if (self.weights and self.weights.parts is None) or (self.average and self.average.is_self_contained):
            clauses.append(self.rounding.last_step_in_words())
        else:
            clauses.append(self.rounding.in_words() if is_rounding else f"the formula {names.method_name(self.method)}")
        if self.simd:
            clauses.append(f"but {self.simd.in_words()}")
        if self.splat:
            clauses.append(f"or where an operand is a single value, {self.splat.in_words()}")
        clauses += self.accumulator.in_words()
        clauses += self.scales.in_words()
        clauses += [words for field, words in _SWITCHES_IN_WORDS.items() if getattr(self, field)]
        clauses += self.knots.in_words() if self.knots else []
        clauses += [] if self.folds is Folds.ALWAYS else [self.folds.value]
        if self.fallback and self.only:
            clauses.append(f"all that for {self.only.in_words()}; otherwise {self.fallback.in_words()}")
        elif self.fallback:
            clauses.append(f"but what a delegate would decline has {self.fallback.in_words()}")
        return "; ".join(clauses)

    @property
    def kernels(self) -> list["Rule"]:
        """The rule and each of its fallbacks, by itself."""
        return [replace(self, only=None, fallback=None), *(self.fallback.kernels if self.fallback else [])]

    def with_knots(self, knots: Knots | None) -> "Rule":
        """The activation is a step of its own, so it is the same after each kernel."""
        return replace(self, knots=knots, fallback=self.fallback and self.fallback.with_knots(knots))

    def for_extent(self, extent: Extent) -> "Rule":
        """The first of the rule and its fallbacks whose limits admit such an operator."""
        if self.only is None:
            return self
        assert self.fallback is not None
        return replace(self, only=None, fallback=None) if self.only.admit(extent) else self.fallback.for_extent(extent)

    def with_simd(self, simd: Simd | None) -> "Rule":
        """The rule with this as its only vector loop."""
        return replace(self, simd=simd, splat=None)

    def in_loop(self, is_vector: bool) -> "Rule":
        """The rule of its vector loop, or of its scalar one. Neither depends on a result's position."""
        if self.simd is None:
            return self
        scalar = self.with_simd(None)
        if not is_vector:
            return scalar
        assert isinstance(self.method, FixedPoint | FloatingPoint)
        by_reciprocal = self.by_reciprocal or self.simd.reciprocal
        return replace(scalar, method=self.simd.rounding(self.method), by_reciprocal=by_reciprocal)

    def in_vectors(self, shape: tuple[int, ...]) -> Array:
        """Which results its vector loop computes, to broadcast against their shape."""
        return self.simd.covers(shape) if self.simd else np.array(False)

    def by_loops(self, in_vectors: Array, compute: Callable[["Rule"], Array]) -> Array:
        """Each result from its own loop. `compute` gives all the results under one loop's rule."""
        if self.simd is None:
            return compute(self)
        if in_vectors.all() or not in_vectors.any():
            return compute(self.in_loop(bool(in_vectors.any())))
        return np.where(in_vectors, compute(self.in_loop(True)), compute(self.in_loop(False)))

    @property
    def in_float(self) -> bool:
        """Whether a family with more to do than one rescaling dequantizes, computes and quantizes."""
        return isinstance(self.method, FloatingPoint)

    @property
    def in_fixed_point(self) -> bool:
        """Whether the family follows its integer formula."""
        return isinstance(self.method, FixedPoint | Registered)

    @property
    def is_raw(self) -> bool:
        return self.method is Formula.RAW

    @property
    def rounding(self) -> Rounding:
        """How it rescales an integer. A formula needs that only on types for which it was not made."""
        return self.method if isinstance(self.method, Rounding) else ONE_STEP

    @property
    def float_rounding(self) -> FloatingPoint:
        """How it quantizes a real number."""
        return self.method if isinstance(self.method, FloatingPoint) else NEAREST

    def multiplier(self, a: ArrayLike, b: ArrayLike | None = None, *, over: ArrayLike) -> Array:
        """The real multiplier a * b / over, from float32 scales."""
        return self.scales.multiplier(a, b, over)
