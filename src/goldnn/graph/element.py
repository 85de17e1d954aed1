"""The types of a tensor's elements."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


@dataclass(frozen=True)
class ElementType:
    """A NumPy type, or an integer type that uses only some bits of one, as int4 does of int8."""

    dtype: np.dtype[Any]
    """What an array of such elements has."""
    bits: int

    @staticmethod
    def of(given: "ElementType | DTypeLike") -> "ElementType":
        return given if isinstance(given, ElementType) else _using_all_of(np.dtype(given))

    @property
    def fills_dtype(self) -> bool:
        """Whether every value of the NumPy type is one of this type."""
        return self.bits == 8 * self.dtype.itemsize

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        if self.dtype.kind == "u":
            return 0, 2**self.bits - 1
        return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1

    @cached_property
    def name(self) -> str:
        if self.fills_dtype:
            return self.dtype.name
        return f"uint{self.bits}" if self.dtype.kind == "u" else f"int{self.bits}"

    def __str__(self) -> str:
        return self.name


@cache
def _using_all_of(dtype: np.dtype[Any]) -> ElementType:
    return ElementType(dtype, 8 * dtype.itemsize)


INT2 = ElementType(np.dtype(np.int8), 2)
INT4 = ElementType(np.dtype(np.int8), 4)
UINT4 = ElementType(np.dtype(np.uint8), 4)
