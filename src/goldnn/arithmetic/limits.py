"""What one of a device's kernels takes. A driver gives any other operator to a kernel that rounds in another way."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from goldnn.errors import require_within

LIMIT_VALUES = range(1, 2**16 + 1)
LIMIT_BITS = range(1, 65)


class Extent(NamedTuple):
    """What a driver looks at in a sum, a pool or a layer. An operator leaves out what it does not have."""

    scales: tuple[float, ...] = ()
    """Those of a sum's operands."""
    result_scale: float = 1.0
    first_runs: bool = False
    """A sum's first operand has a value for each result of the inner loop."""
    are_images: bool = False
    """A sum's operands have one shape, of four axes."""
    window: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    is_padded: bool = False
    """Some window leaves padding out of its count."""
    is_global: bool = False
    """There is one window, and it is the whole image."""
    pixels: int | None = None
    """How many pixels or rows a pool or a layer gives, in the whole batch."""
    is_unsigned: bool = False
    """Its input's zero point is the least value of the type."""

    @property
    def is_unsigned_pixel(self) -> bool:
        is_one_window = self.pixels == 1 and not self.is_padded and all(stride == 1 for stride in self.strides)
        return is_one_window and self.is_unsigned


@dataclass(frozen=True)
class Limits:
    images: bool = False
    """Both operands of a sum have one shape of four axes, and the driver is free to lay them side by side."""
    ratio: int | None = None
    """One operand's scale is at most so many times the other's."""
    coarse_ratio: int | None = None
    """If a scale is above 1, it is less than so many times the other."""
    finest: int | None = None
    """Each operand's scale is at least the result's over 2 to this power."""
    coarsest: int | None = None
    """It is less than the result's times 2 to this power."""
    weight_bits: int | None = None
    """The larger scale over the result's is not rounded up to a power of two, if it is given so many bits."""
    first_runs: bool = False
    """The first operand of a sum is not a single value throughout the inner loop."""
    side: int | None = None
    """A window has two sides, of at most so many cells."""
    stride: int | None = None
    """Its strides are equal, and at most this."""
    unpadded: bool = False
    whole: bool = False
    """The window is the whole image."""
    unsigned_pixel: bool = True
    """It also takes one that gives a single pixel or row, with no stride or padding, from an unsigned input."""

    def __post_init__(self) -> None:
        for limit in (self.ratio, self.coarse_ratio, self.side, self.stride):
            if limit is not None:
                require_within(limit, LIMIT_VALUES, "a kernel's limit")
        for bits in (self.finest, self.coarsest, self.weight_bits):
            if bits is not None:
                require_within(bits, LIMIT_BITS, "a kernel's limit in bits")

    def admit(self, extent: Extent) -> bool:
        return self._admit_operands(extent) and self._admit_gains(extent) and self._admit_window(extent)

    def _admit_operands(self, extent: Extent) -> bool:
        if (self.images and not extent.are_images) or (self.first_runs and not extent.first_runs):
            return False
        if not extent.scales:
            return self.ratio is None and self.coarse_ratio is None
        larger = max(extent.scales)
        ratio = np.float32(larger) / np.float32(min(extent.scales))
        if self.coarse_ratio is not None and larger > 1 and ratio >= self.coarse_ratio:
            return False
        return self.ratio is None or bool(ratio <= self.ratio)

    def _admit_gains(self, extent: Extent) -> bool:
        if not extent.scales:
            return self.finest is None and self.coarsest is None and self.weight_bits is None
        gains = [float(np.float32(scale) / np.float32(extent.result_scale)) for scale in extent.scales]
        if self.finest is not None and min(gains) < 2.0**-self.finest:
            return False
        if self.coarsest is not None and max(gains) >= 2.0**self.coarsest:
            return False
        fraction, _ = math.frexp(max(gains))
        return self.weight_bits is None or 1 - fraction > 2.0 ** -(self.weight_bits + 1)

    def _admit_window(self, extent: Extent) -> bool:
        if self.side is not None and not (len(extent.window) == 2 and max(extent.window) <= self.side):
            return False
        if self.stride is not None and not (len({*extent.strides}) == 1 and extent.strides[0] <= self.stride):
            return False
        if extent.is_unsigned_pixel and not self.unsigned_pixel:
            return False
        return not (self.unpadded and extent.is_padded) and (extent.is_global or not self.whole)

    def in_words(self) -> str:
        clauses = {
            "two images of one shape": self.images,
            f"scales within {self.ratio} times each other": self.ratio,
            f"a scale above 1 under {self.coarse_ratio} times the other": self.coarse_ratio,
            f"scales of at least 2^-{self.finest} times the result's": self.finest,
            f"scales under 2^{self.coarsest} times the result's": self.coarsest,
            f"a larger weight that fits in {self.weight_bits} bits": self.weight_bits,
            "a first operand that is not broadcast in the inner loop": self.first_runs,
            f"windows of up to {self.side} cells a side": self.side,
            f"equal strides of up to {self.stride}": self.stride,
            "no padding": self.unpadded,
            "one window over the whole image": self.whole,
            "all but a single pixel from an unsigned input": not self.unsigned_pixel,
        }
        return ", ".join(clause for clause, applies in clauses.items() if applies)
