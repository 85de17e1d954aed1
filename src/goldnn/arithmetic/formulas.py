"""The methods that belong to single operator families. Each family's definition says what they compute."""

from dataclasses import dataclass
from enum import Enum, auto

from goldnn.arithmetic.modes import Mode


class Formula(Enum):
    """Those that have no parameters."""

    RAW = auto()
    """Stored values are worked on as they are, whatever their scales."""
    AFFINE = auto()
    """A float32 slope and intercept on stored values."""
    INTERPOLATED = auto()
    """An int16 function from a short table."""
    FLOOR_DIVISION = auto()
    WRAPPING_CAST = auto()
    SATURATING_CAST = auto()
    HARD_SWISH_16 = auto()
    """8-bit values in 16-bit fixed point."""
    FLOAT_TABLE = auto()
    """A softmax from float32 exponentials, summed in order."""
    SCALED_TABLE = auto()
    """The same, with exponentials that are scaled up toward float32's limit, and a division in double."""
    MICRO_LSTM = auto()
    """tflite-micro's cell."""
    QUANTIZE_INPUTS = auto()
    """A dynamic-range layer multiplies in integers."""
    DEQUANTIZE_WEIGHTS = auto()
    """A dynamic-range layer multiplies in floats."""


@dataclass(frozen=True)
class FixedPointBlend:
    """A bilinear resize whose weights have `bits` bits of fraction."""

    bits: int
    mode: Mode
