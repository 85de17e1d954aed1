"""How far a result is from the expected one, and how far it may be.

`measures` says how far, `tolerance` what "too far off" means, and `policies` which tolerance suits which purpose.
`mismatch` holds an output to a criterion, which is a tolerance or, for random samples, a `distribution`.
`sums` measures over a whole data set.
"""

from goldnn.comparison.distribution import Distribution
from goldnn.comparison.measures import Difference, cosine_similarity, decibels, magnitude, signed_errors, sqnr
from goldnn.comparison.mismatch import Criterion, Element, Mismatch
from goldnn.comparison.policies import (
    FLOAT_FLOOR,
    FLOAT_TOLERANCE,
    Leeway,
    for_any_summation_order,
    for_one_rounding,
    for_same_rule,
)
from goldnn.comparison.sums import ErrorSums, energy
from goldnn.comparison.tolerance import EXACT, Tolerance, compare, exceeds

__all__ = [
    "EXACT",
    "FLOAT_FLOOR",
    "FLOAT_TOLERANCE",
    "Criterion",
    "Difference",
    "Distribution",
    "Element",
    "ErrorSums",
    "Leeway",
    "Mismatch",
    "Tolerance",
    "compare",
    "cosine_similarity",
    "decibels",
    "energy",
    "exceeds",
    "for_any_summation_order",
    "for_one_rounding",
    "for_same_rule",
    "magnitude",
    "signed_errors",
    "sqnr",
]
