"""A quantized sum as two fused multiply-adds on stored values, in float32."""

from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array, Formula, Rule
from goldnn.arithmetic.roundings import Term
from goldnn.arithmetic.vectors import fused_multiply_add
from goldnn.graph import Tensor
from goldnn.ops.values import are_narrow


class AffineSum(NamedTuple):
    """outer * outer_slope + (inner * inner_slope + intercept). The intercept holds all three zero points."""

    outer: Tensor
    inner: Tensor
    outer_slope: np.float32
    inner_slope: np.float32
    intercept: np.float32

    @staticmethod
    def of(a: Tensor, b: Tensor, out: Tensor, rule: Rule) -> "AffineSum | None":
        """None unless the rule and the types call for it."""
        if rule.method is not Formula.AFFINE or not are_narrow(a, b, out):
            return None
        outer, inner = (b, a) if rule.swapped else (a, b)
        outer_slope, inner_slope = (np.float32(x.scale) / np.float32(out.scale) for x in (outer, inner))
        zeros = fused_multiply_add(outer_slope, outer.zero_point, inner_slope * np.float32(inner.zero_point))
        return AffineSum(outer, inner, outer_slope, inner_slope, np.float32(np.float32(out.zero_point) - zeros))

    def inner_term(self) -> Array:
        term: Array = fused_multiply_add(self.inner.data.astype(np.float32), self.inner_slope, self.intercept)
        return term

    def total(self) -> Array:
        total: Array = fused_multiply_add(self.outer.data.astype(np.float32), self.outer_slope, self.inner_term())
        return total

    def result(self) -> Array:
        """Stored values as whole floats, not yet clamped."""
        return np.rint(self.total())

    def explain(self, out: Tensor, rule: Rule) -> list[Term]:
        outer, inner = (1, 0) if rule.swapped else (0, 1)
        zeros = f"{self.outer.zero_point} * factor {outer} + {self.inner.zero_point} * factor {inner}"
        slopes = sorted([(outer, self.outer_slope), (inner, self.inner_slope)])
        return [
            *(Term(f"factor {n}", float(slope), "its scale over the output's") for n, slope in slopes),
            Term("intercept", float(self.intercept), f"{out.zero_point} - ({zeros})"),
            Term("partial sum", self.inner_term().item(), f"input {inner} * factor {inner} + intercept, fused"),
            Term("float32 sum", self.total().item(), f"input {outer} * factor {outer} + partial sum, fused"),
            Term(
                "rounded", int(self.result().item()) - out.zero_point, "ties to even, and counted from the zero point"
            ),
        ]
