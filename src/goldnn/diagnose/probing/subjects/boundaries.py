"""Where a rule's result steps up."""

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.arithmetic.roundings import FixedPoint, FloatingPoint


def boundaries_of(rule: Rule, steps: Array, multipliers: Array, zero_point: int) -> Array:
    """The least x * M whose result is `steps` above the stored zero point, under the rule's modes.

    That is a half below for one rounding to the nearest, and a little lower for two, by as much as M's exponent says.
    """
    match rule.method:
        case FixedPoint(mode=mode, first=first, zero_point=offset):
            exact = FixedPoint(mode, first, zero_point=offset)
        case FloatingPoint(mode=mode, zero_point=offset):
            exact = FixedPoint(mode, zero_point=offset)
        case _:
            exact = FixedPoint()
    _, shift, *_ = exact.constants(multipliers)
    boundaries: Array = steps - np.ldexp(exact.nudge_to_reach(steps, shift, zero_point), -shift)
    return boundaries
