"""Forming a real multiplier from float32 scales. Runtimes differ in which steps they take in double."""

from enum import Flag, auto

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic.fixed_point import Array


class ScalePrecision(Flag):
    """The steps that are taken in float32."""

    DOUBLE = 0
    PRODUCT = auto()
    """Multiplying two scales."""
    PER_TENSOR_PRODUCT = auto()
    """The same, but only where the weights have a single scale."""
    RATIO = auto()
    """Dividing one scale by another."""
    ALL = auto()

    @property
    def dtype(self) -> type[np.floating]:
        """For the formulas that combine scales in a way of their own."""
        return np.float32 if ScalePrecision.ALL in self else np.float64

    def multiplier(self, a: ArrayLike, b: ArrayLike | None, over: ArrayLike) -> Array:
        """a * b / over, as doubles."""
        quotient_type = np.float32 if b is None and ScalePrecision.RATIO in self else self.dtype
        if b is None:
            product = np.asarray(a, quotient_type)
        else:
            is_per_tensor = ScalePrecision.PER_TENSOR_PRODUCT in self and np.size(b) == 1
            product_type = np.float32 if is_per_tensor or ScalePrecision.PRODUCT in self else self.dtype
            product = np.asarray(a, product_type) * np.asarray(b, product_type)
        return np.asarray(product.astype(quotient_type) / np.asarray(over, quotient_type), np.float64)

    def in_words(self) -> list[str]:
        return [words for step, words in _IN_WORDS.items() if step in self]


_IN_WORDS = {
    ScalePrecision.PRODUCT: "scales are multiplied in float32",
    ScalePrecision.PER_TENSOR_PRODUCT: "single scales are multiplied in float32",
    ScalePrecision.RATIO: "scales are divided in float32",
    ScalePrecision.ALL: "the real multiplier is formed in float32",
}
