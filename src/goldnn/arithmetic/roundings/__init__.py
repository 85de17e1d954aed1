"""The ways to multiply an integer by a real number and get an integer.

A rounding works in two parts, as hardware does. `constants` turns the real multiplier into what the device would
store, once for each channel. `apply` then rescales integers by those. It uses only NumPy's elementwise functions, so
the native engine can run it on vectors.

To add a rounding, subclass `Rounding` and give it a name in `names.py`.
"""

import numpy as np

from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings.base import Constants, Offset, Rounding, Term
from goldnn.arithmetic.roundings.fixed import Carry, Coarse, FixedPoint, IntegerRounding, Shift
from goldnn.arithmetic.roundings.floating import FloatingPoint
from goldnn.arithmetic.roundings.registered import Registered

__all__ = [
    "DOUBLE",
    "NEAREST",
    "ONE_STEP",
    "SHORT",
    "TWO_STEP",
    "TWO_STEP_UP",
    "Carry",
    "Coarse",
    "Constants",
    "FixedPoint",
    "FloatingPoint",
    "IntegerRounding",
    "Offset",
    "Registered",
    "Rounding",
    "Shift",
    "Term",
]

TWO_STEP = FixedPoint(Mode.AWAY, first=Mode.UP)
"""gemmlowp's, and so that of most of LiteRT's reference kernels."""
TWO_STEP_UP = FixedPoint(Mode.UP, first=Mode.UP)
"""ruy's, and Arm's SQRDMULH followed by SRSHL."""
ONE_STEP = FixedPoint(Mode.UP)
"""TFLITE_SINGLE_ROUNDING."""
SHORT = FixedPoint(Mode.UP, bits=15, carry=Carry.SATURATE, narrowed=True)
"""LiteRT's for 64-bit sums."""
NEAREST = FloatingPoint(np.float32, Mode.AWAY)
"""C's `roundf`."""
DOUBLE = FloatingPoint(np.float64, Mode.AWAY)
"""C's `round`."""
