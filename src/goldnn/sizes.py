"""Whole-number arithmetic on sizes, which may be Python's integers, arrays or a kernel's values."""

from typing import Any, TypeVar

_Size = TypeVar("_Size")


def ceil_div(size: _Size, unit: Any) -> _Size:
    """The number of units that it takes to cover `size`."""
    whole: Any = size
    count: _Size = -(-whole // unit)
    return count


def round_up(size: int, unit: int) -> int:
    return ceil_div(size, unit) * unit


def floor_power_of_two(size: int) -> int:
    return 1 << (size.bit_length() - 1)
